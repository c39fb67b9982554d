//! Where log lines go, and how many.

use std::io::{self, IsTerminal};

use holdfast_node::config::LogFormat;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

pub(crate) fn start(format: LogFormat, level: LevelFilter) {
    // openraft reports each failed call to a dead peer as an error, many times a second. What matters of
    // that, the replica says once in its own words.
    let openraft = match level {
        LevelFilter::TRACE => LevelFilter::DEBUG,
        LevelFilter::DEBUG => LevelFilter::INFO,
        _ => LevelFilter::OFF,
    };
    let targets = Targets::new()
        .with_default(level.min(LevelFilter::WARN))
        .with_target("holdfast", level)
        .with_target("openraft", openraft);
    let logs = tracing_subscriber::registry().with(targets);
    // A closed or full standard error must not stop the node, as reporting the failure there would.
    let lines = fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    match format {
        LogFormat::Text => {
            let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
            logs.with(lines.with_ansi(colour).with_target(level > LevelFilter::INFO)).init();
        }
        LogFormat::Json => logs.with(lines.json().flatten_event(true)).init(),
    }
}
