//! The calls that mirrors, exports and imports are made of.

use crate::{Client, Result, call::rpc, proto};

macro_rules! calls {
    ($($(#[$doc:meta])* $effect:ident $name:ident($request:ident) -> $reply:ident;)*) => {
        impl Client {$(
            $(#[$doc])*
            pub async fn $name(&self, request: proto::$request) -> Result<proto::$reply> {
                rpc!(self, $effect, mirror.$name(request))
            }
        )*}
    };
}

calls! {
    /// Reads some of a queue's messages, with all that is known of them.
    Read read_whole(ReadWholeRequest) -> ReadWholeResponse;
    /// Reads messages by their keys, whether or not they have an offset.
    Read read_by_key(ReadByKeyRequest) -> ReadByKeyResponse;
    /// Lists delayed or half messages, without their content.
    Read list_waiters(ListWaitersRequest) -> ListWaitersResponse;
    /// Every group with its offsets and leases, as of one instant.
    Read list_group_copies(ListGroupCopiesRequest) -> ListGroupCopiesResponse;
    /// Every user, with its secrets.
    Read read_users(ReadUsersRequest) -> UserCopies;
    /// Makes a topic a copy, or brings its settings and lanes up to date.
    Idempotent start_mirror(StartMirrorRequest) -> Lanes;
    /// How far each of a source's queues has been copied.
    Read list_lanes(ListLanesRequest) -> Lanes;
    /// Stores a source's messages. After a failover, a copy to leases may be stored twice.
    Idempotent copy(CopyRequest) -> CopyResponse;
    /// The keys of the delayed and half messages that have been copied.
    Read list_held(ListHeldRequest) -> ListHeldResponse;
    /// Drops some of those.
    Idempotent drop_held(DropHeldRequest) -> DropHeldResponse;
    /// Puts a group where it stands at the source, unless it has been used here.
    Idempotent follow_group(FollowGroupRequest) -> FollowGroupResponse;
    /// Replaces the users that came from the source.
    Idempotent follow_users(FollowUsersRequest) -> FollowUsersResponse;
    /// Keeps a mirror's progress.
    Idempotent report_mirror(ReportMirrorRequest) -> Mirrors;
    /// How far each mirror has come.
    Read list_mirrors(ListMirrorsRequest) -> Mirrors;
    /// Opens a mirrored topic to senders, whatever has yet to be copied.
    Idempotent promote(PromoteRequest) -> PromoteResponse;
}
