//! `holdfast message delayed` and `holdfast message half`

use anyhow::Result;
use holdfast_client::{
    Client,
    proto::{ListPendingRequest, ListPendingResponse, list_pending_response::Pending, wait::Kind},
};
use holdfast_node::json;

use crate::{
    connection::Connection,
    output::{self, row},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The topic
    topic: String,
    /// Only those with this id
    #[arg(long, conflicts_with = "key")]
    id: Option<String>,
    /// Only those with this key
    #[arg(long)]
    key: Option<String>,
    #[command(flatten)]
    paging: Paging,
}

#[derive(clap::Args)]
pub(crate) struct Paging {
    /// The most to list
    #[arg(long, default_value_t = 100, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max: u32,
    /// Go on from where an earlier list ended
    #[arg(long, value_name = "NEXT")]
    after: Option<String>,
}

impl Paging {
    /// Gathers pages up to the limit. Also returns what to go on after.
    pub(crate) async fn gather<T>(
        self,
        page: impl AsyncFn(Option<String>, u32) -> Result<(Vec<T>, Option<String>)>,
    ) -> Result<(Vec<T>, Option<String>)> {
        let (mut all, mut after, mut left) = (Vec::new(), self.after, self.max);
        loop {
            let (items, next) = page(after, left.min(256)).await?;
            left = left.saturating_sub(items.len().try_into()?);
            all.extend(items);
            if left == 0 || next.is_none() {
                output::note_more(next.as_ref());
                return Ok((all, next));
            }
            after = next;
        }
    }
}

impl Args {
    pub(crate) async fn run(
        self,
        half: bool,
        client: &Client,
        connection: &Connection,
    ) -> Result<()> {
        let Self { topic, id, key, paging } = self;
        let request = ListPendingRequest { topic, half, id, key, ..Default::default() };
        let page = async |after, max_messages| {
            let request = ListPendingRequest { after, max_messages, ..request.clone() };
            Ok(client.pending_messages(request).await.map(|page| (page.messages, page.next))?)
        };
        let (messages, next) = paging.gather(page).await?;
        let header = match half {
            true => "SENT PRODUCER_GROUP CHECKS NEXT_CHECK TRANSACTION ID TAG KEYS BODY",
            false => "DUE RECALL_HANDLE ID TAG KEYS BODY",
        };
        connection.show(
            ListPendingResponse { messages, next },
            json::PendingMessages::from,
            |page| output::table(header, page.messages.iter().filter_map(cells)),
        )
    }
}

fn cells(Pending { message, wait }: &Pending) -> Option<Vec<String>> {
    let stored = message.as_ref()?;
    let why = match wait.as_ref()?.kind.as_ref()? {
        Kind::Delayed(it) => row![json::time(it.due_ms), it.recall_handle],
        Kind::Half(it) => {
            let [sent, next] = [stored.stored_at_ms, it.next_check_ms].map(json::time);
            row![sent, it.producer_group, it.checks, next, it.transaction_id]
        }
    };
    Some([why, row![stored.content().id], output::content_row(stored.content())].concat())
}
