//! `holdfast completions` and `holdfast man`

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use clap::Command;

use crate::output;

#[derive(clap::Args)]
pub(crate) struct Completions {
    /// The shell
    shell: clap_complete::Shell,
}

impl Completions {
    pub(crate) fn run(self, mut command: Command) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "holdfast", &mut script);
        output::write(&script)
    }
}

#[derive(clap::Args)]
pub(crate) struct Man {
    /// Write a page for each command into this directory
    #[arg(long)]
    dir: Option<PathBuf>,
}

impl Man {
    pub(crate) fn run(self, command: Command) -> Result<()> {
        if let Some(dir) = self.dir {
            let written =
                fs::create_dir_all(&dir).and_then(|()| clap_mangen::generate_to(command, &dir));
            return written.with_context(|| format!("cannot write to {}", dir.display()));
        }
        let mut page = Vec::new();
        clap_mangen::Man::new(command).render(&mut page)?;
        output::write(&page)
    }
}
