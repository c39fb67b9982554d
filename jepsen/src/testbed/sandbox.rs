//! Private network, mount and process namespaces for one run.
//!
//! Every link, rule, mount, loop device and process of a run lives in them, and the kernel removes all of
//! it when the run's first process ends, however it ends. So runs can go side by side, and none touches
//! the machine's own network.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{command, run};

const UNSHARE: [&str; 7] =
    ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"];
const MARKER: &str = "JEPSEN_SANDBOX";

/// A private tmpfs covers this folder, so that what libfaketime leaves there goes with the run too.
const SCRATCH: &str = "/dev/shm";

pub(crate) fn is_inside() -> bool {
    std::process::id() == 1 && std::env::var_os(MARKER).is_some()
}

/// Says why this process cannot make a sandbox, if it cannot.
pub(crate) fn probe() -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "needs root");
    run(command(UNSHARE).args(["ip", "link"])).map(drop).context("needs namespaces and iproute2")
}

/// A command that runs this program again, in a new sandbox.
pub(crate) fn this_program() -> Result<Command> {
    let mut unshare = command(UNSHARE);
    unshare.arg(std::env::current_exe()?).env(MARKER, "1");
    Ok(unshare)
}

/// Sets up the sandbox from inside, and returns a folder that goes with it.
pub(crate) fn furnish() -> Result<&'static Path> {
    assert!(is_inside(), "this would change the machine's own mounts and routing");
    run(&mut command(["mount", "-t", "tmpfs", "scratch", SCRATCH]))?;
    run(&mut command(["ip", "link", "set", "lo", "up"]))?;
    // The sandbox routes between the nodes, and takes their packets back from the delay line.
    for (setting, value) in
        [("ip_forward", "1"), ("conf/all/rp_filter", "0"), ("conf/default/rp_filter", "0")]
    {
        std::fs::write(Path::new("/proc/sys/net/ipv4").join(setting), value)
            .with_context(|| format!("cannot set {setting}"))?;
    }
    Ok(Path::new(SCRATCH))
}
