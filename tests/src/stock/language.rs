//! The stock gRPC clients: where each is installed, and what it can do.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use super::driver::Driver;
use crate::{cache, repository};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Java,
    Go,
    Python,
    Node,
    Rust,
}

impl Language {
    /// The Rust client has no push consumer, recall or change of invisible time, and never retries.
    pub fn is_complete(self) -> bool {
        self != Self::Rust
    }

    /// How this client is given several addresses.
    pub fn access_point(self, addresses: &[String]) -> String {
        match self {
            Self::Java | Self::Go | Self::Python => addresses.join(";"),
            Self::Rust => addresses.join(","),
            // It cannot take more than one.
            Self::Node => addresses[0].clone(),
        }
    }

    pub fn install(self) -> Result<()> {
        let output = Command::new(sources().join("install")).arg(self.folder()).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    pub fn driver(self) -> Result<Driver> {
        Driver::start(|home| self.program("driver", home))
    }

    pub fn python(script: &str) -> Command {
        let mut command = Command::new(Self::Python.installed().join("bin/python"));
        command.arg(sources().join("python").join(script));
        command
    }

    /// The program `driver` or `example`. Clients write logs under `home`.
    pub fn program(self, name: &str, home: &Path) -> Command {
        let installed = self.installed();
        let mut command = match self {
            Self::Java => {
                let mut java = Command::new("java");
                java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]);
                java.arg(format!("-Duser.home={}", home.display()));
                java.arg("-cp").arg(format!("{0}:{0}/lib/*", installed.display()));
                java.arg(name[..1].to_uppercase() + &name[1..]);
                java
            }
            Self::Node => {
                let mut node = Command::new("node");
                node.arg(installed.join(format!("{name}.js")));
                node
            }
            Self::Python => Self::python(&format!("{name}.py")),
            Self::Go => Command::new(installed.join(name)),
            Self::Rust => Command::new(installed.join("debug").join(name)),
        };
        // The Go client takes its home from `user.home`.
        command.current_dir(home).env("HOME", home).env("user.home", home);
        for proxy in ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"] {
            command.env_remove(proxy);
        }
        command
    }

    fn folder(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn installed(self) -> PathBuf {
        cache().join("stock/grpc").join(self.folder())
    }
}

fn sources() -> PathBuf {
    repository().join("tests/stock/grpc")
}
