//! Finds the bodies of a damaged store.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use bytes::Bytes;

use crate::{
    bodies::{
        self, label,
        pages::Pages,
        register::{Place, file_number, file_path},
    },
    error::{Error, Result},
    files::{Files, Os},
};

pub(super) struct Remains {
    folder: PathBuf,
    files: Vec<u64>,
    /// By entry. Reading the labels takes long, and most salvages need not.
    labelled: OnceLock<BTreeMap<u64, Vec<Place>>>,
}

impl Remains {
    /// Links the files into `folder`, so that they can be read after their store has been set aside.
    pub(super) fn link(shard_dir: &Path, folder: &Path) -> io::Result<Self> {
        let source = shard_dir.join(bodies::FOLDER);
        let names = if source.try_exists()? { Os.list(&source)? } else { Vec::new() };
        let files: Vec<_> = names.iter().filter_map(|name| file_number(name)).collect();
        for number in &files {
            fs::hard_link(file_path(&source, *number), file_path(folder, *number))?;
        }
        Ok(Self { folder: folder.into(), files, labelled: OnceLock::new() })
    }

    /// The register may have lost the place, or have one from before the body was moved.
    pub(super) fn read(
        &self,
        index: u64,
        pages: &Pages,
        registered: Option<Place>,
    ) -> Result<Bytes> {
        let read = |place: &Place| {
            let file = Os.open_to_read(&file_path(&self.folder, place.file)).ok()?;
            pages.read(&*file, place.offset, 0..pages.length).ok()
        };
        let by_label =
            || self.labelled.get_or_init(|| self.read_labels()).get(&index)?.iter().find_map(read);
        let lost = || Error::Damaged(format!("the body of entry {index} is lost"));
        registered.as_ref().and_then(read).or_else(by_label).ok_or_else(lost)
    }

    fn read_labels(&self) -> BTreeMap<u64, Vec<Place>> {
        let mut places = BTreeMap::<_, Vec<_>>::new();
        for &number in &self.files {
            let Ok(file) = Os.open_to_read(&file_path(&self.folder, number)) else { continue };
            for (index, offset) in label::all_in(&*file) {
                places.entry(index).or_default().push(Place { file: number, offset });
            }
        }
        places
    }
}
