//! `holdfast audit`

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use holdfast_broker::limits;
use holdfast_client::proto::{AuditEvent, ListAuditEventsRequest};
use holdfast_node::{json, parse};
use serde_json::Value;

use crate::{
    connection::Connection,
    output::{self, row},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only what this user did
    #[arg(long, value_name = "KEY")]
    user: Option<String>,
    /// Only this action, such as topic.delete, or those with this first word
    #[arg(long)]
    action: Option<String>,
    /// Only changes to this topic, group, user or node
    #[arg(long, value_name = "NAME")]
    target: Option<String>,
    /// Only from this time on, or within this duration
    #[arg(long, value_name = "TIME", value_parser = since)]
    since: Option<u64>,
    /// The most events to list
    #[arg(long, value_name = "N", default_value = "100", value_parser = clap::value_parser!(u32).range(1..))]
    max: u32,
    #[command(flatten)]
    connection: Connection,
}

fn since(text: &str) -> Result<u64, String> {
    let Ok(ago) = parse::duration(text) else { return parse::time(text) };
    let then = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().saturating_sub(ago);
    Ok(limits::millis(then))
}

impl Args {
    pub(crate) async fn run(self) -> Result<()> {
        let Self { user, action, target, since: since_ms, max, connection } = self;
        let client = connection.connect().await?;
        let mut request = ListAuditEventsRequest {
            user,
            action,
            target,
            since_ms,
            before: None,
            max_events: max,
        };
        let mut events = Vec::new();
        while request.max_events > 0
            && let page = client.audit_events(request.clone()).await?
            && let Some(oldest) = page.last()
        {
            request.before = Some(oldest.number);
            request.max_events = request.max_events.saturating_sub(page.len().try_into()?);
            events.extend(page);
        }
        connection.show(events, json::AuditEvents::from, |events| {
            let rows = events.iter().map(|it| {
                row![json::time(it.at_ms), it.user, it.address, it.action, it.target, change(it)]
            });
            output::table("AT USER ADDRESS ACTION TARGET CHANGE", rows)
        })
    }
}

/// The values that differ; all of them for what was created or deleted.
fn change(AuditEvent { old_json, new_json, .. }: &AuditEvent) -> String {
    match [old_json, new_json].map(|text| text.parse().unwrap_or_default()) {
        [Value::Object(old), Value::Object(new)] => {
            let changed = new
                .iter()
                .filter(|(name, value)| old.get(*name) != Some(value) || *name == "topic");
            let parts = changed.map(|(name, value)| {
                match old.get(name).filter(|before| *before != value) {
                    Some(before) => format!("{name}: {before} -> {value}"),
                    None => format!("{name}: {value}"),
                }
            });
            parts.collect::<Vec<_>>().join(", ")
        }
        [Value::Null, Value::Null] => String::new(),
        [Value::Null, only] | [only, _] => only.to_string(),
    }
}
