//! A network of its own for a test whose programs would reach outward by default, and a `/tmp` of its own, since
//! the same programs write to fixed paths there, which another user of the machine may own.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsString,
    io::{self, Write},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{binary, cache, repository, say_skipped};

const INSIDE: &str = "HOLDFAST_TEST_IN_OWN_NETWORK";

/// A script for a new network namespace. Beside loopback there is a link that leads nowhere, since some clients
/// insist on a hardware address. It gets no IPv6 address: that would come a second or two later, and Chromium
/// drops its requests when the network changes.
pub const SET_UP_LINKS: &str = "set -e
PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
ip link add eth0 type veth peer name eth1
ip address add 192.0.2.1/32 dev eth0
for end in eth0 eth1; do
  [ ! -d /proc/sys/net/ipv6 ] || ip link set $end addrgenmode none
  ip link set $end up
done
";

/// Takes the folder that becomes `/tmp`, the names of the entries of `/tmp` that stay, `--`, and a command.
const SET_UP_TMP: &str = r#"own_tmp=$1
while shift && [ "$1" != -- ]; do
  if [ -d "/tmp/$1" ]; then mkdir -p "$own_tmp/$1"; else touch "$own_tmp/$1"; fi
  mount --rbind "/tmp/$1" "$own_tmp/$1"
done
shift
mount --rbind "$own_tmp" /tmp
TMPDIR=/tmp exec "$@""#;

/// Runs `test` where nothing but loopback can be reached, and `/tmp` is its own. `path` is the test's
/// `module_path!()`, and `name` its function's name: the test program is run again, in new namespaces, for that
/// test alone.
///
/// Where namespaces are not allowed the test is skipped, and says so.
pub fn in_own_network(
    path: &str,
    name: &str,
    test: impl Future<Output = Result<()>>,
) -> Result<()> {
    if env::var_os(INSIDE).is_some() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        // Past the harness, which would show it after the nodes' logs, where CI cuts it off.
        return runtime.block_on(test).inspect_err(|error| _ = writeln!(io::stderr(), "{error:?}"));
    }
    let name = path.split("::").skip(1).chain([name]).collect::<Vec<_>>().join("::");
    let (own_tmp, staying) = (tempfile::tempdir()?, entries_of_tmp(needed_paths()?));
    let unshared = || {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--net", "--mount", "sh", "-c"]);
        command.args([&format!("{SET_UP_LINKS}{SET_UP_TMP}"), "sh"]);
        command.arg(own_tmp.path()).args(&staying).arg("--");
        command
    };
    if !unshared().arg("true").output().is_ok_and(|output| output.status.success()) {
        say_skipped(&name, "network and mount namespaces cannot be made");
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
    eprintln!("{}{report}", String::from_utf8_lossy(&output.stderr));
    ensure!(
        output.status.success() && report.contains("ok. 1 passed"),
        "{name} failed in its own network"
    );
    Ok(())
}

/// Where the test's programs are, both as named and with links followed. Any of it may lie in `/tmp`.
fn needed_paths() -> Result<Vec<PathBuf>> {
    let mut named = vec![repository().into(), cache(), binary()?, env::current_exe()?];
    named.extend(env::home_dir());
    named.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    let with_target = |path: PathBuf| Some([path.canonicalize().ok()?, path]);
    Ok(named.into_iter().filter_map(with_target).flatten().collect())
}

/// The names of the entries of `/tmp` that hold any of `paths`.
fn entries_of_tmp(paths: impl IntoIterator<Item: AsRef<Path>>) -> BTreeSet<OsString> {
    let entry = |path: &Path| Some(path.strip_prefix("/tmp").ok()?.iter().next()?.to_owned());
    paths.into_iter().filter_map(|path| entry(path.as_ref())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_lies_below_tmp_is_carried_over() {
        let paths = ["/tmp/ci/holdfast", "/tmp/ci/target", "/tmp/jdk", "/tmp", "/tmpfs/a", "/usr"];
        assert_eq!(entries_of_tmp(paths), ["ci".into(), "jdk".into()].into());
    }
}
