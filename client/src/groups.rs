//! Consumer groups: their settings, offsets and dead letters.

use crate::{
    Client, Position, Result,
    call::rpc,
    proto::{
        CommitOffsetRequest, DeleteGroupRequest, DropDeadLettersRequest, DropDeadLettersResponse,
        GetGroupRequest, GetOffsetRequest, Group, GroupInfo, ListDeadLettersRequest,
        ListGroupsRequest, PutGroupRequest, ReplayDeadLettersRequest, ReplayDeadLettersResponse,
        SeekRequest, SeekResponse, list_dead_letters_response::DeadLetter, seek_response::Move,
    },
};

impl Client {
    /// Creates a group, or changes the settings that are given.
    pub async fn put_group(&self, request: PutGroupRequest) -> Result<Group> {
        rpc!(self, Idempotent, groups.put_group(request))
    }

    /// Has a group's pulls and receives wait as if there were no messages, or go on again.
    pub async fn set_paused(&self, group: &str, paused: bool) -> Result<Group> {
        let (name, paused) = (group.into(), Some(paused));
        self.put_group(PutGroupRequest { name, paused, must_exist: true, ..Default::default() })
            .await
    }

    /// A group's settings, members and lag.
    pub async fn group(&self, name: &str) -> Result<GroupInfo> {
        rpc!(self, Read, groups.get_group(GetGroupRequest { name: name.into(), partial: false }))
    }

    /// A group's settings, which a shard that is out of reach does not hold up.
    pub(crate) async fn group_settings(&self, name: &str) -> Result<Group> {
        let request = GetGroupRequest { name: name.into(), partial: true };
        Ok(rpc!(self, Read, groups.get_group(request.clone()))?.group.unwrap_or_default())
    }

    /// All groups. One that is `unavailable` lacks the topics of a shard that is out of reach.
    pub async fn groups(&self) -> Result<Vec<GroupInfo>> {
        Ok(rpc!(self, Read, groups.list_groups(ListGroupsRequest {}))?.groups)
    }

    /// Deletes a group, with its offsets and leases.
    pub async fn delete_group(&self, name: &str) -> Result<()> {
        rpc!(self, Once, groups.delete_group(DeleteGroupRequest { name: name.into() })).map(drop)
    }

    /// Stores the next offset that a group is to read in a queue. The last write wins, so a try
    /// that got no verdict is not repeated: it could overwrite a later commit.
    pub async fn commit_offset(
        &self,
        group: &str,
        topic: &str,
        queue: u32,
        offset: u64,
    ) -> Result<()> {
        let request = CommitOffsetRequest {
            group: group.into(),
            topic: topic.into(),
            queue,
            offset,
            generation: None,
        };
        rpc!(self, Once, groups.commit_offset(request)).map(drop)
    }

    /// A group's stored offset in a queue. It reflects every commit acknowledged before the call.
    pub async fn committed_offset(
        &self,
        group: &str,
        topic: &str,
        queue: u32,
    ) -> Result<Option<u64>> {
        let request =
            GetOffsetRequest { group: group.into(), topic: topic.into(), queue, start: None };
        Ok(rpc!(self, Read, groups.get_offset(request))?.offset)
    }

    /// Moves a group in every queue of a topic, and forgets its leases and waiting retries there.
    pub async fn seek(&self, group: &str, topic: &str, to: Position) -> Result<Vec<Move>> {
        let (group, topic) = (group.into(), topic.into());
        self.seek_with(SeekRequest { group, topic, position: Some(to), ..Default::default() }).await
    }

    /// [`Client::seek`], as a dry run or for one queue.
    pub async fn seek_with(&self, request: SeekRequest) -> Result<Vec<Move>> {
        Ok(self.seek_counting(request).await?.moves)
    }

    /// [`Client::seek_with`], which also tells how many unacked messages the group forgets.
    pub async fn seek_counting(&self, request: SeekRequest) -> Result<SeekResponse> {
        rpc!(self, Once, groups.seek(request))
    }

    /// Up to `max` of a group's dead letters, from an offset of its dead-letter topic.
    pub async fn dead_letters(
        &self,
        group: &str,
        offset: u64,
        max: u32,
    ) -> Result<Vec<DeadLetter>> {
        let request = ListDeadLettersRequest { group: group.into(), offset, max_messages: max };
        Ok(rpc!(self, Read, groups.list_dead_letters(request))?.dead_letters)
    }

    /// Delivers up to `max` (at most 1,024) of the oldest dead letters again, to this group alone.
    pub async fn replay_dead_letters(
        &self,
        group: &str,
        max: u32,
    ) -> Result<ReplayDeadLettersResponse> {
        let request = ReplayDeadLettersRequest {
            group: group.into(),
            max_messages: max,
            offsets: Vec::new(),
        };
        self.replay_dead_letters_with(request).await
    }

    /// [`Client::replay_dead_letters`], for chosen ones.
    pub async fn replay_dead_letters_with(
        &self,
        request: ReplayDeadLettersRequest,
    ) -> Result<ReplayDeadLettersResponse> {
        rpc!(self, Once, groups.replay_dead_letters(request))
    }

    /// Gives up a group's dead letters: chosen ones, or those before an offset of its dead-letter topic.
    pub async fn drop_dead_letters(
        &self,
        request: DropDeadLettersRequest,
    ) -> Result<DropDeadLettersResponse> {
        rpc!(self, Idempotent, groups.drop_dead_letters(request))
    }
}
