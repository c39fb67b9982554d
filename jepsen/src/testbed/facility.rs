//! What each fault needs from the machine.

use std::path::Path;

use anyhow::{Result, ensure};

use super::sandbox;
use crate::schedule::FaultKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Facility {
    Firewall,
    DelayLine,
    Disks,
    Tracer,
    Clocks,
}

impl Facility {
    pub(crate) fn needed_by(kind: FaultKind) -> &'static [Self] {
        use FaultKind as Kind;
        match kind {
            Kind::Kill | Kind::Pause | Kind::Restart => &[],
            Kind::Wipe | Kind::BitFlip | Kind::Truncate | Kind::Snapshot | Kind::Membership => &[],
            Kind::CutWal | Kind::OldCopy | Kind::Clone => &[],
            Kind::Partition | Kind::Loss => &[Self::Firewall],
            Kind::Delay => &[Self::DelayLine],
            Kind::Clock => &[Self::Clocks],
            Kind::Power | Kind::DiskFull => &[Self::Disks],
            Kind::SlowFsync => &[Self::Tracer],
            Kind::TornTail | Kind::GarbledTail | Kind::FailedFsync => &[Self::Disks, Self::Tracer],
            Kind::QuickReboot => &[Self::Disks, Self::Tracer, Self::Firewall],
        }
    }

    fn probe(self) -> Result<()> {
        sandbox::probe()?;
        let (programs, devices): (&[&str], &[&str]) = match self {
            Self::Firewall => (&["nsenter", "nft"], &[]),
            Self::DelayLine => (&["nsenter"], &["/dev/net/tun"]),
            Self::Disks => (&["mkfs.ext4", "xfs_io"], &["/dev/loop-control"]),
            Self::Tracer => (&["strace"], &[]),
            Self::Clocks => return holdfast_tests::faketime_library().map(drop),
        };
        let path = std::env::var_os("PATH").unwrap_or_default();
        for program in programs {
            ensure!(
                std::env::split_paths(&path).any(|folder| folder.join(program).is_file()),
                "needs {program}"
            );
        }
        for device in devices {
            ensure!(Path::new(device).exists(), "needs {device}");
        }
        Ok(())
    }
}

/// Says why this fault cannot be injected here, if it cannot.
pub(crate) fn probe(kind: FaultKind, compose: bool) -> Result<()> {
    let works_on_containers =
        matches!(kind, FaultKind::Kill | FaultKind::Pause | FaultKind::Partition | FaultKind::Loss);
    ensure!(works_on_containers || !compose, "does not work on containers");
    Facility::needed_by(kind).iter().try_for_each(|facility| facility.probe())
}
