//! Installs peers from their registries into `~/.cache/holdfast/bench`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use holdfast_tests::repository;

use super::{nats, rabbitmq};
use crate::{command::run, system::Peer};

pub(super) fn cache() -> PathBuf {
    holdfast_tests::cache().join("bench")
}

/// The jars that `jars/NAME.xml` names.
pub(super) fn class_path(name: &str) -> String {
    cache().join(name).join("*").display().to_string()
}

pub(super) fn driver_classes() -> PathBuf {
    cache().join("classes")
}

/// Installs a peer and the driver, unless they are there already.
pub(crate) fn install(peer: Peer) -> Result<()> {
    install_driver()?;
    match peer {
        Peer::Kafka | Peer::Rocketmq => Ok(()),
        Peer::Nats => nats::install(),
        Peer::Rabbitmq => rabbitmq::install(),
    }
}

fn install_driver() -> Result<()> {
    let lists = ["kafka", "rocketmq", "driver"];
    lists.into_iter().try_for_each(copy_jars)?;
    compile_driver(&lists.map(class_path).join(":"))
}

fn copy_jars(name: &str) -> Result<()> {
    let (list, folder) = (repository().join(format!("bench/jars/{name}.xml")), cache().join(name));
    unless_made_from(&fs::read(&list)?, &folder, || {
        let mut maven = Command::new("mvn");
        maven.args(["-B", "-q", "dependency:copy-dependencies", "-DincludeScope=runtime", "-f"]);
        run(maven.arg(&list).arg(format!("-DoutputDirectory={}", folder.display())))
    })
}

fn compile_driver(class_path: &str) -> Result<()> {
    let entries = fs::read_dir(repository().join("bench/driver"))?;
    let sources = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    let text = sources.iter().map(fs::read).collect::<Result<Vec<_>, _>>()?.concat();
    unless_made_from(&text, &driver_classes(), || {
        let mut javac = Command::new("javac");
        javac.args(["-Xlint:all,-path", "-Werror", "-proc:none", "-cp", class_path, "-d"]);
        run(javac.arg(driver_classes()).args(&sources))
    })
}

/// Makes `folder` anew, unless it was last made in full from this same `source`.
pub(super) fn unless_made_from(
    source: &[u8],
    folder: &Path,
    make: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let stamp = folder.join("made-from");
    if fs::read(&stamp).is_ok_and(|last| last == source) {
        return Ok(());
    }
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    make()?;
    Ok(fs::write(stamp, source)?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_java_driver_compiles_without_warnings() {
        super::install_driver().unwrap();
    }
}
