//! Holds the code to the released formats, through what each release wrote.
//!
//! `FREEZE_FORMAT=1 cargo test -p holdfast-broker frozen` writes the files of a format that has none yet. Those of a
//! released one are never written again.

mod format1;
mod format2;
mod writing;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use holdfast_queue::{entry::Entry, tables};
use holdfast_storage::{DataDir, Options, Store};

use crate::*;

const SECRET: &str = "not a real secret";

fn fixture(format: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("testdata/format-{format}"))
}

fn topic(name: &str) -> TopicName {
    TopicName::new(name).unwrap()
}

fn group(name: &str) -> GroupName {
    GroupName::new(name).unwrap()
}

fn order(number: u8) -> Message {
    Message {
        id: format!("order-{number}"),
        tag: "paid".into(),
        keys: vec!["ada".into()],
        properties: [("größe".into(), "L".into())].into(),
        order_key: "ada".into(),
        attributes: [("flag", "1")].into_iter().collect(),
        redeliveries: 2,
        body: vec![0, 0xFF, number].into(),
    }
}

/// Leaves out RocksDB's diagnostics, which describe the machine.
fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        if file.file_type().unwrap().is_dir() {
            copy(&file.path(), &to.join(name));
        } else if !name.starts_with("LOG") && !name.starts_with("OPTIONS") {
            fs::copy(file.path(), to.join(name)).unwrap();
        }
    }
}

fn open(path: &Path) -> Arc<Store> {
    DataDir::lock(path).unwrap().open(1, &Options::default()).unwrap()
}

/// A copy of the format's directory, which has decoded to its listing.
fn decoded_whole(format: u32) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    copy(&fixture(format), dir.path());
    let frozen = fs::read_to_string(fixture(format).with_extension("txt")).unwrap();
    assert_eq!(listing(&open(dir.path())), frozen);
    dir
}

/// Runs a node on the directory, and closes it again. A new one has no shards.
fn serve(path: &Path, work: impl AsyncFnOnce(&Broker, Session)) {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let config = Config { shards: 0, zone: "attic".into(), ..Config::default() };
        let broker = Broker::start(config, open(path)).await.unwrap();
        broker.started().wait_for(|started| *started).await.unwrap();
        let root = Credentials::Secret { access_key: "root".into(), secret: Secret::new(SECRET) };
        work(&broker, broker.session(root).with_timeout(limits::WAIT)).await;
        broker.shutdown().await;
    });
}

fn messages(stored: impl IntoIterator<Item = Stored>) -> Vec<Message> {
    stored.into_iter().map(|each| each.message).collect()
}

/// Too large for a row, so that it is in a body file.
fn large() -> Message {
    Message { body: vec![b'x'; 32 << 10].into(), ..order(0) }
}

/// Every row, command and message of the root and the shards, decoded.
fn listing(root: &Store) -> String {
    let shards = root.open_shards().into_iter();
    shards.fold(listing_of(root), |all, (id, shard)| {
        format!("{all}Shard {id}\n{}", listing_of(&shard))
    })
}

fn listing_of(store: &Store) -> String {
    let mut lines = Vec::new();
    for (table, rows) in tables::dump(&store.read()) {
        lines.extend(rows.iter().map(|row| format!("{table} {row}\n")));
    }
    for stored in store.entries(0..u64::MAX, usize::MAX).unwrap() {
        if !stored.payload.is_empty() {
            let entry = Entry::parse(stored.index, stored.payload).unwrap();
            let messages =
                (0..).take_while(|slot| entry.has(*slot)).map(|slot| entry.message(slot).unwrap());
            lines.extend(messages.map(|message| format!("{} {message:?}\n", stored.index)));
            lines.extend(
                entry
                    .commands()
                    .unwrap()
                    .iter()
                    .map(|command| format!("{} {command:?}\n", stored.index)),
            );
        }
    }
    lines.concat()
}
