//! The web console: static files, built into the binary, that call the public HTTP API.

use axum::{Router, routing::get};
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};

/// Nothing from elsewhere, no framing, and no way to turn a string into markup or script.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($kind:literal: $($name:literal),+;)+) => {
        [$($((concat!("/console/", $name), $kind, include_str!($name))),+),+]
    };
}

pub(crate) fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = files! {
        "image/svg+xml": "logo.svg";
        "text/css": "style.css";
        "text/javascript": "api.js", "chart.js", "dom.js", "format.js", "history.js", "main.js", "widgets.js",
            "pages/cluster.js", "pages/group.js", "pages/groups.js", "pages/messages.js", "pages/topic.js",
            "pages/topics.js";
    };
    let index = ("/", "text/html", include_str!("index.html"));
    files.into_iter().chain([index]).fold(Router::new(), |router, (path, kind, content)| {
        let headers =
            [(CONTENT_TYPE, kind), (CONTENT_SECURITY_POLICY, POLICY), (CACHE_CONTROL, "no-cache")];
        router.route(path, get((headers, content)))
    })
}
