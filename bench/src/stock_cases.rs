//! The clients and the mishaps of `stock-clients`.

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;
use holdfast_tests::stock::{Driver, Language, classic};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Stock {
    Java4,
    Java5,
    Go,
    Python,
    GrpcJava,
    GrpcGo,
    GrpcPython,
    GrpcNode,
    GrpcRust,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Mishap {
    /// SIGKILL
    Kill,
    /// SIGSTOP
    Freeze,
    /// SIGTERM, and a start as soon as it has ended
    Restart,
}

impl Stock {
    pub(crate) fn grpc(self) -> Option<Language> {
        match self {
            Self::Java4 | Self::Java5 | Self::Go | Self::Python => None,
            Self::GrpcJava => Some(Language::Java),
            Self::GrpcGo => Some(Language::Go),
            Self::GrpcPython => Some(Language::Python),
            Self::GrpcNode => Some(Language::Node),
            Self::GrpcRust => Some(Language::Rust),
        }
    }

    pub(crate) fn install(self) -> Result<()> {
        self.grpc().map_or_else(classic::install, Language::install)
    }

    /// With the endpoints that its clients are given.
    pub(crate) fn driver(self, servers: &[String]) -> Result<(Driver, String)> {
        Ok(match self.grpc() {
            Some(language) => (language.driver()?, language.access_point(servers)),
            None => (classic::driver(&self.to_string(), servers)?, String::new()),
        })
    }
}

impl fmt::Display for Stock {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.to_possible_value().expect("none is skipped").get_name())
    }
}

impl fmt::Display for Mishap {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.to_possible_value().expect("none is skipped").get_name())
    }
}

pub(crate) fn figure(stock: Stock, mishap: Mishap, name: &str) -> String {
    format!("{stock}_{mishap}_{name}")
}
