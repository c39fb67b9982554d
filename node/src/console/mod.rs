//! The web console: static files, built into the binary, that call the public HTTP API.

use axum::{Router, routing::get};
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};

/// Nothing from elsewhere, no framing, and no way to turn a string into markup or script. A page whose node is
/// down asks for the others' `/healthz`, so as to link only to those that answer.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self' *:*/healthz; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'";

macro_rules! files {
    ($($kind:literal: $($name:literal),+;)+) => {
        [$($((concat!("/console/", $name), $kind, include_str!($name))),+),+]
    };
}

pub(crate) fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = files! {
        "image/svg+xml": "logo.svg";
        "text/css": "style.css";
        "text/javascript":
            "main.js",
            "core/api.js", "core/body.js", "core/format.js", "core/history.js", "core/parse.js", "core/poll.js",
            "core/rights.js", "core/route.js", "core/watch.js",
            "ui/body.js", "ui/chart.js", "ui/dialog.js", "ui/dom.js", "ui/form.js", "ui/live.js", "ui/settings.js",
            "ui/table.js", "ui/widgets.js",
            "reading/lane.js", "reading/queue.js", "reading/search.js", "reading/tail.js",
            "pages/audit.js", "pages/clients.js", "pages/cluster.js", "pages/frame.js", "pages/groups.js",
            "pages/login.js", "pages/shards.js", "pages/topics.js", "pages/usage.js",
            "pages/message/detail.js", "pages/message/standing.js", "pages/message/trace.js",
            "pages/topic/actions.js", "pages/topic/lookup.js", "pages/topic/messages.js", "pages/topic/page.js",
            "pages/topic/pending.js", "pages/topic/queues.js", "pages/topic/results.js",
            "pages/topic/search-form.js", "pages/topic/settings.js", "pages/topic/trace.js",
            "pages/group/actions.js", "pages/group/leases.js", "pages/group/letter-actions.js",
            "pages/group/letters.js", "pages/group/page.js", "pages/group/progress.js", "pages/group/settings.js";
    };
    let index = ("/", "text/html", include_str!("index.html"));
    files.into_iter().chain([index]).fold(Router::new(), |router, (path, kind, content)| {
        let headers =
            [(CONTENT_TYPE, kind), (CONTENT_SECURITY_POLICY, POLICY), (CACHE_CONTROL, "no-cache")];
        router.route(path, get((headers, content)))
    })
}
