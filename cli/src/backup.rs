//! `holdfast backup` and `holdfast restore`

use std::{
    fs::{self, File},
    io::{self, BufReader, IsTerminal, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use holdfast_broker::{Inventory, Topic};
use holdfast_node::{config, json};
use holdfast_raft::{BackupHeader, BackupPart, BackupReader, offline};
use holdfast_storage::{DataDir, Options};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use tokio::task::spawn_blocking;

use crate::{connection::Connection, output};

/// In the place of a file's name.
const STANDARD_STREAM: &str = "-";

#[derive(clap::Args)]
pub(crate) struct Backup {
    /// The file to write, or - for standard output. It holds all messages, and the users' secrets
    file: PathBuf,
    #[command(flatten)]
    connection: Connection,
}

impl Backup {
    pub(crate) async fn run(self) -> Result<()> {
        let Self { file, connection } = self;
        if file == Path::new(STANDARD_STREAM) {
            return stream_out(&connection).await;
        }
        ensure!(!file.exists(), "{} exists already", file.display());
        // The file gets its name only once it is known to be whole.
        let draft = file.with_added_extension("partial");
        let taken = async {
            download(&connection, &draft).await?;
            let (header, _) = verify(&draft)?;
            fs::rename(&draft, &file)?;
            File::open(std::path::absolute(&file)?.parent().unwrap_or(&file))?.sync_all()?;
            anyhow::Ok(header)
        };
        let header = taken.await.inspect_err(|_| _ = fs::remove_file(&draft))?;
        let (bytes, time) = (fs::metadata(&file)?.len(), json::time(header.time_ms));
        connection.show(
            (),
            |()| json!({ "file": file.display().to_string(), "bytes": bytes, "index": header.index, "time": time }),
            |()| output::line(format_args!("wrote {} ({}), up to log entry {}", file.display(), ByteSize(bytes), header.index)),
        )
    }
}

/// Verifies the backup as it passes, so only the exit status tells that it is whole.
async fn stream_out(connection: &Connection) -> Result<()> {
    ensure!(
        !io::stdout().is_terminal(),
        "a backup is binary: send standard output to a file or a pipe"
    );
    let mut backup = connection.connect().await?.backup().await?;
    let (passed, mut copy) = io::pipe()?;
    let verified = spawn_blocking(move || BackupReader::new(BufReader::new(passed))?.verify());
    while let Some(part) = backup.next().await.context("the backup broke off")? {
        // Not `output::write`, for which a reader that has gone is no failure.
        io::stdout().write_all(&part.data).context("cannot write to standard output")?;
        if copy.write_all(&part.data).is_err() {
            break;
        }
    }
    drop(copy);
    io::stdout().flush().context("cannot write to standard output")?;
    output::note(format_args!("wrote a backup, up to log entry {}", verified.await??.index));
    Ok(())
}

async fn download(connection: &Connection, path: &Path) -> Result<()> {
    let failed = || format!("cannot write {}", path.display());
    let mut backup = connection.connect().await?.backup().await?;
    // One that was left behind may have other permissions, or be a link.
    let _ = fs::remove_file(path);
    let mut file =
        File::options().write(true).create_new(true).mode(0o600).open(path).with_context(failed)?;
    let progress = progress("copying", 0);
    while let Some(part) = backup.next().await.context("the backup broke off")? {
        file.write_all(&part.data).with_context(failed)?;
        progress.inc(part.data.len() as u64);
        progress.set_length(part.estimated_bytes.max(progress.position()));
    }
    file.sync_all().with_context(failed)
}

/// Reads a whole backup, and checks it.
pub(crate) fn verify(path: &Path) -> Result<(BackupHeader, Vec<Topic>)> {
    let backup = open(path, "verifying")?;
    let (header, mut inventory) = (backup.header(), Inventory::default());
    for part in backup.parts() {
        match part.with_context(|| path.display().to_string())? {
            BackupPart::Heading(group) => inventory.begin(group),
            BackupPart::Chunk(chunk) => inventory.absorb(&chunk)?,
        }
    }
    Ok((header, inventory.topics()))
}

fn open(path: &Path, doing: &'static str) -> Result<BackupReader<Box<dyn Read>>> {
    let source: io::Result<Box<dyn Read>> = match path == Path::new(STANDARD_STREAM) {
        true => Ok(Box::new(io::stdin().lock())),
        false => File::open(path).and_then(|file| {
            let progress = progress(doing, file.metadata()?.len());
            Ok(Box::new(BufReader::new(progress.wrap_read(file))) as _)
        }),
    };
    source.and_then(BackupReader::new).with_context(|| path.display().to_string())
}

/// A bar on standard error, if that is a terminal.
fn progress(doing: &'static str, bytes: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}");
    let bar = ProgressBar::new(bytes).with_style(style.expect("the template is valid"));
    bar.with_message(doing).with_finish(ProgressFinish::AndClear)
}

#[derive(clap::Args)]
pub(crate) struct Restore {
    /// A file that `holdfast backup` wrote, or - for standard input
    file: PathBuf,
    /// The node's config file, for whichever of the next three is not given
    #[arg(long, env = "HOLDFAST_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The data directory to create [default: holdfast-data]
    #[arg(long, env = "HOLDFAST_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The node that it is for [default: 1]
    #[arg(long, env = "HOLDFAST_ID", value_name = "N", value_parser = config::node_id)]
    id: Option<u32>,
    /// The new cluster's peer ports, as for `serve`. The other nodes join by starting empty
    #[arg(long, env = "HOLDFAST_PEERS", value_name = "ID=HOST:PORT,...", value_parser = config::peers)]
    peers: Option<config::Peers>,
}

impl Restore {
    pub(crate) fn run(self) -> Result<()> {
        let Self { file, config, data_dir, id, peers } = self;
        let settings = config::Settings::of_file(config.as_deref()).map_err(anyhow::Error::msg)?;
        let peers = peers.unwrap_or_else(|| settings.peers().into_iter().collect());
        let (data_dir, id) = (data_dir.unwrap_or(settings.data_dir), id.unwrap_or(settings.id));
        config::check_peers(&peers, id).map_err(anyhow::Error::msg)?;
        let backup = open(&file, "restoring")?;
        let time = json::time(backup.header().time_ms);
        let fill = |store: &_| {
            offline::restore(
                store,
                backup,
                &peers.into_iter().collect(),
                holdfast_broker::offline_machine,
            )
        };
        let restored = DataDir::lock(&data_dir)?.create_filled(id, &Options::default(), fill);
        restored.with_context(|| format!("cannot restore {}", file.display()))?;
        output::write(
            output::line(format_args!(
                "restored the state of {time} into {}: start node {id} on it",
                data_dir.display()
            ))
            .as_bytes(),
        )
    }
}
