//! Keeps standard output in step with its reader, where it is a pipe.
//!
//! A reader such as `head` takes all that a pipe holds, and drops what it does not want. So it gets one message at a time.

use std::{
    io,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use holdfast_client::CancellationToken;
use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{FileType, fstat},
    io::{ioctl_fionread, retry_on_intr},
};

use crate::output::Closed;

/// A reader that takes nothing for so long may be waiting for this process to end.
const FIRST_READ: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_micros(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// What is known of the reader.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reader {
    Unknown,
    Reading,
    /// It is a file or a terminal, or leaves all for the end.
    NotAwaited,
}

impl Reader {
    pub(crate) fn of_stdout() -> Result<Self> {
        let is_pipe = FileType::from_raw_mode(fstat(io::stdout())?.st_mode) == FileType::Fifo;
        Ok(if is_pipe { Self::Unknown } else { Self::NotAwaited })
    }

    /// Blocks until it has taken all that was written. Fails if it goes first, or stalls after `stop`.
    pub(crate) fn catch_up(&mut self, stop: &CancellationToken) -> Result<()> {
        let (stdout, began, mut pause) = (io::stdout(), Instant::now(), Duration::ZERO);
        while *self != Self::NotAwaited {
            // With no event asked for, only the reader's going ends the pause early.
            let (mut pipe, limit) = ([PollFd::new(&stdout, PollFlags::empty())], pause.try_into()?);
            let has_gone = retry_on_intr(|| poll(&mut pipe, Some(&limit)))? > 0;
            if ioctl_fionread(&stdout)? == 0 {
                *self = Self::Reading;
                break;
            }
            let is_given_up = pause == LONGEST_PAUSE && stop.is_cancelled();
            ensure!(!has_gone && !is_given_up, Closed);
            if *self == Self::Unknown && began.elapsed() > FIRST_READ {
                *self = Self::NotAwaited;
            }
            pause = (pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        }
        Ok(())
    }
}
