//! The way back from a lost secret: `holdfast user recover` leaves a file in a node's directory, and the node
//! acts on it. No port is involved, so the right to the files is all that counts.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::{MetadataExt, fchown},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use holdfast_broker::{AccessKey, Broker, Secret};
use tokio::time::sleep;

const FILE: &str = "recover-user";
const POLL: Duration = Duration::from_millis(500);

/// A request that a node has yet to take.
pub struct Request(PathBuf);

impl Request {
    /// Asks the node in `data_dir` to make `user` an administrator with this secret.
    pub fn leave(data_dir: &Path, user: &AccessKey, secret: &Secret) -> Result<Self> {
        let store = fs::metadata(data_dir.join("shard-0"))
            .with_context(|| format!("{data_dir:?} is not a node's directory: give --data-dir"))?;
        let write = || -> io::Result<()> {
            let mut draft = tempfile::NamedTempFile::new_in(data_dir)?;
            write!(draft, "{user}\n{}", secret.expose())?;
            fchown(draft.as_file(), Some(store.uid()), None)?;
            draft.as_file().sync_all()?;
            Ok(draft.persist(data_dir.join(FILE)).map(drop)?)
        };
        write().with_context(|| {
            format!("cannot write to {data_dir:?}: run this as the node's own user")
        })?;
        Ok(Self(data_dir.join(FILE)))
    }

    /// Returns once the node has done so.
    pub async fn taken(&self) {
        while self.0.exists() {
            sleep(POLL / 10).await;
        }
    }
}

/// Runs for the life of the node.
pub(crate) async fn watch(broker: Broker, data_dir: PathBuf) {
    let (path, mut last_complaint) = (data_dir.join(FILE), String::new());
    loop {
        sleep(POLL).await;
        let is_serving = *broker.replica().serving().borrow();
        if is_serving
            && let Err(complaint) = take(&broker, &path).await.map_err(|error| format!("{error:#}"))
            && complaint != last_complaint
        {
            tracing::warn!(?path, error = complaint, "cannot act on the request to recover a user");
            last_complaint = complaint;
        }
    }
}

async fn take(broker: &Broker, path: &Path) -> Result<()> {
    let (host, [to_read, to_remove]) =
        (&broker.config().raft.host, [path, path].map(Path::to_owned));
    let Some(text) = host.blocking(move || read(&to_read)).await? else { return Ok(()) };
    let (user, secret) =
        text.split_once('\n').context("it was not written by `holdfast user recover`")?;
    broker.recover_user(AccessKey::new(user)?, Secret::new(secret)).await?;
    Ok(host.blocking(|| fs::remove_file(to_remove)).await?)
}

fn read(path: &Path) -> Result<Option<String>> {
    let Ok(found) = fs::symlink_metadata(path) else { return Ok(None) };
    // Others may be able to write to the directory, though not to read the store.
    ensure!(
        found.is_file() && found.uid() == rustix::process::geteuid().as_raw(),
        "it is not this user's file"
    );
    Ok(Some(fs::read_to_string(path)?))
}
