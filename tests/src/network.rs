//! A network of its own for a test whose programs would reach outward by default.

use std::{env, process::Command};

use anyhow::{Context, Result, ensure};

use crate::{binary, say_skipped};

const INSIDE: &str = "HOLDFAST_TEST_IN_OWN_NETWORK";

/// Beside loopback there is a link that leads nowhere, since some clients insist on a hardware address.
const SET_UP: &str = r#"PATH=$PATH:/usr/sbin:/sbin
ip link set lo up && ip link add eth0 type veth peer name eth1 && ip address add 192.0.2.1/32 dev eth0 &&
ip link set eth0 up && ip link set eth1 up && exec "$@""#;

/// Runs `test` where nothing but loopback can be reached. `path` is the test's `module_path!()`, and `name` its
/// function's name: the test program is run again, in new namespaces, for that test alone.
///
/// Where namespaces are not allowed the test is skipped, and says so.
pub fn in_own_network(
    path: &str,
    name: &str,
    test: impl Future<Output = Result<()>>,
) -> Result<()> {
    if env::var_os(INSIDE).is_some() {
        return tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(test);
    }
    let name = path.split("::").skip(1).chain([name]).collect::<Vec<_>>().join("::");
    let unshared = || {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--net", "sh", "-c", SET_UP, "sh"]);
        command
    };
    if !unshared().arg("true").output().is_ok_and(|output| output.status.success()) {
        say_skipped(&name, "a network namespace cannot be made");
        return Ok(());
    }
    let mut inside = unshared();
    inside.arg(env::current_exe()?).args(["--exact", &name, "--include-ignored", "--show-output"]);
    let output = inside
        .env(INSIDE, "1")
        .env("HOLDFAST_BIN", binary()?)
        .output()
        .context("cannot run unshare")?;
    let report = String::from_utf8_lossy(&output.stdout);
    eprintln!("{report}{}", String::from_utf8_lossy(&output.stderr));
    ensure!(
        output.status.success() && report.contains("ok. 1 passed"),
        "{name} failed in its own network"
    );
    Ok(())
}
