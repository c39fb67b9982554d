//! What each kind of entry does to the state, on a running node and on a stopped one alike.

use holdfast_storage::{Result, Store, Txn};
use openraft::{EntryPayload, RaftTypeConfig};

use super::{Members, Progress, era_at};
use crate::error::TooOld;
use crate::machine::{AnyMachine, AnyReply, Committed};
use crate::memory::{Era, Eras};
use crate::propose::Turn;
use crate::types::{Command, Entry, LogId, Proposal, StoredMembership, Types};

pub(super) struct Applying {
    pub(super) machine: AnyMachine,
    pub(super) progress: Progress,
    /// That of the last entry applied, with its first index.
    pub(super) era: Option<(u64, Era)>,
    newest_format: u32,
}

/// What came of an entry.
pub(super) enum Effect {
    None,
    Ran(Proposal, AnyReply),
    /// It came before the proposal ahead of it, and did nothing.
    Early(Proposal),
    /// It was not applied, and no later one can be.
    TooOld(TooOld),
}

impl Applying {
    pub(super) fn new(store: &Store, machine: AnyMachine, newest_format: u32) -> Result<Self> {
        let (progress, era) = Default::default();
        let mut applying = Self { machine, progress, era, newest_format };
        applying.reload(store).map(|()| applying)
    }

    pub(super) fn reload(&mut self, store: &Store) -> Result<()> {
        self.progress = Progress::load(&store.read())?;
        self.era = self.progress.applied.map_or(Ok(None), |last| era_at(store, last.index))?;
        self.machine.reload()
    }

    pub(super) fn apply(&mut self, txn: &mut Txn<'_>, entry: Entry) -> Result<Effect> {
        let Entry { log_id, payload } = entry;
        self.note_era(txn, log_id, &payload);
        let mut effect = Effect::None;
        match payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(next) => {
                // `recover` founds a cluster on the stored members.
                txn.write_at_commit();
                txn.put::<Members>(&(), &StoredMembership::new(Some(log_id), next));
            }
            EntryPayload::Normal(Command::UseFormat(format)) => {
                if let Err(too_old) = TooOld::check(format, self.newest_format) {
                    return Ok(Effect::TooOld(too_old));
                }
                txn.write_at_commit();
                self.progress.format = self.progress.format.max(format);
            }
            EntryPayload::Normal(Command::Run { proposal, time_ms }) => {
                effect = self.run(txn, log_id.index, proposal, time_ms)?;
            }
        }
        self.progress.applied = Some(log_id);
        Ok(effect)
    }

    /// Ends a batch, and has the machine publish it.
    pub(super) fn commit(&mut self, mut txn: Txn<'_>) -> Result<()> {
        txn.put::<Progress>(&(), &self.progress);
        self.progress.applied.iter().for_each(|last| txn.rest_on(last.index));
        self.machine.publish(txn.commit()?)
    }

    fn note_era(
        &mut self,
        txn: &mut Txn<'_>,
        id: LogId,
        payload: &<Types as RaftTypeConfig>::Payload,
    ) {
        let before = self.era;
        if self.progress.applied.is_none_or(|last| last.leader_id != id.leader_id) {
            self.era = Some((id.index, Era { leader: id.leader_id, first_ms: None }));
        }
        let Some((first, era)) = &mut self.era else { return };
        if let EntryPayload::Normal(Command::Run { time_ms, .. }) = payload {
            era.first_ms.get_or_insert(*time_ms);
        }
        if before != Some((*first, *era)) {
            txn.put::<Eras>(first, era);
        }
    }

    fn run(
        &mut self,
        txn: &mut Txn<'_>,
        index: u64,
        mut proposal: Proposal,
        time_ms: u64,
    ) -> Result<Effect> {
        Ok(match self.progress.sequences.admit(&proposal) {
            Turn::Run => {
                let previous_time_ms = self.progress.time_ms;
                let time_ms = previous_time_ms.max(time_ms);
                self.progress.time_ms = time_ms;
                let payload = std::mem::take(&mut proposal.payload);
                let entry = Committed { index, time_ms, previous_time_ms, payload };
                Effect::Ran(proposal, self.machine.apply(txn, entry)?)
            }
            Turn::Early => Effect::Early(proposal),
            Turn::Past => Effect::None,
        })
    }
}
