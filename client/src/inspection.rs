//! An operator's questions, and the actions that go with them.

use crate::{
    Client, Result,
    call::rpc,
    proto::{
        DisconnectClientRequest, GetTraceRequest, GetTraceResponse, GetUsageRequest,
        ListClientsRequest, ListClientsResponse, ListLeasesRequest, ListLeasesResponse,
        ListPendingRequest, ListPendingResponse, PurgeTopicRequest, PurgeTopicResponse,
        SkipMessageRequest, Standing, Usage,
    },
};

impl Client {
    /// What became of the messages with an id or a key, in each group.
    pub async fn trace(&self, request: GetTraceRequest) -> Result<GetTraceResponse> {
        rpc!(self, Read, groups.get_trace(request))
    }

    /// A page of a topic's delayed or half messages.
    pub async fn pending_messages(
        &self,
        request: ListPendingRequest,
    ) -> Result<ListPendingResponse> {
        rpc!(self, Read, admin.list_pending(request))
    }

    /// A page of a group's messages that are leased or wait for a retry.
    pub async fn leases(&self, request: ListLeasesRequest) -> Result<ListLeasesResponse> {
        rpc!(self, Read, groups.list_leases(request))
    }

    /// Has a group give up a message that it has taken, or the next one of a queue. Returns where the message stood.
    pub async fn skip_message(&self, request: SkipMessageRequest) -> Result<Standing> {
        rpc!(self, Once, groups.skip_message(request))
    }

    /// Deletes a topic's messages, read or not.
    pub async fn purge_topic(&self, request: PurgeTopicRequest) -> Result<PurgeTopicResponse> {
        rpc!(self, Once, admin.purge_topic(request))
    }

    /// What fills the disks, by topic and by user.
    pub async fn usage(&self) -> Result<Usage> {
        rpc!(self, Read, admin.get_usage(GetUsageRequest {}))
    }

    /// The busiest connections of all nodes.
    pub async fn clients(&self, max_clients: u32) -> Result<ListClientsResponse> {
        rpc!(self, Read, admin.list_clients(ListClientsRequest { max_clients }))
    }

    /// Closes a connection that [`clients`](Self::clients) lists.
    pub async fn disconnect_client(&self, id: &str) -> Result<()> {
        rpc!(self, Once, admin.disconnect_client(DisconnectClientRequest { id: id.into() }))
            .map(drop)
    }
}
