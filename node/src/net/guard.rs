//! Keeps web pages of other sites from using a visitor's browser to reach this node.
//!
//! Such a page has two ways. It can call the node directly, and then the browser names the page's origin. Or
//! it can point its own DNS name at the node, and then the browser names that as the host.

use std::net::IpAddr;

use holdfast_broker::{Code, Result};
use http::{
    Request,
    header::{HOST, ORIGIN},
};

use crate::config::host_of;

/// No stranger can register a name under these.
const PRIVATE_SUFFIXES: [&str; 3] = [".localhost", ".internal", ".cluster.local"];

pub(crate) struct Guard {
    /// In lower case.
    pub(crate) own_hosts: Vec<String>,
}

impl Guard {
    pub(super) fn check_origin<B>(&self, request: &Request<B>) -> Result<()> {
        let foreign = match request.headers().get(ORIGIN) {
            Some(origin) => {
                let origin = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
                origin.is_none_or(|(_, origin)| !origin.eq_ignore_ascii_case(authority(request)))
            }
            // Images and links carry no origin. A link to the console is welcome.
            None => {
                let site = request.headers().get("sec-fetch-site");
                request.uri().path() != "/"
                    && site.is_some_and(|site| site == "cross-site" || site == "same-site")
            }
        };
        if foreign {
            return Err(
                Code::Forbidden.because("the request comes from a web page of another origin")
            );
        }
        Ok(())
    }

    pub(super) fn check_host<B>(&self, request: &Request<B>) -> Result<()> {
        let host = host_of(authority(request)).to_lowercase();
        let ours = host.parse::<IpAddr>().is_ok()
            || !host.contains('.')
            || PRIVATE_SUFFIXES.iter().any(|suffix| host.ends_with(suffix))
            || self.own_hosts.iter().any(|own| *own == host || own == "*");
        if ours {
            return Ok(());
        }
        let shown = &host[..host.floor_char_boundary(255)];
        Err(Code::Forbidden.because(format_args!(
            "this node is not known as {shown:?}; add it to --allowed-hosts"
        )))
    }
}

fn authority<B>(request: &Request<B>) -> &str {
    let header = || Some(request.headers().get(HOST)?.to_str().unwrap_or("not.text"));
    request
        .uri()
        .authority()
        .map(|authority| authority.as_str())
        .or_else(header)
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_pages_and_programs_pass() {
        let guard = Guard { own_hosts: vec!["mq.example.com".into()] };
        for (case, path, host, header, passes) in [
            ("curl", "/v1/topics", "127.0.0.1:9876", None, true),
            ("IPv6", "/v1/topics", "[::ffff:10.0.0.1]:9876", None, true),
            ("a container's name", "/metrics", "node-1:9876", None, true),
            ("a Kubernetes service", "/metrics", "mq.prod.svc.cluster.local", None, true),
            ("an advertised name", "/v1/topics", "MQ.example.com:9876", None, true),
            (
                "the console",
                "/v1/topics",
                "localhost:1",
                Some(("origin", "http://localhost:1")),
                true,
            ),
            (
                "a link to the console",
                "/",
                "localhost",
                Some(("sec-fetch-site", "cross-site")),
                true,
            ),
            (
                "rebinding",
                "/v1/topics",
                "evil.test:1",
                Some(("origin", "http://evil.test:1")),
                false,
            ),
            ("a name that starts like ours", "/", "mq.example.com.evil.test", None, false),
            ("a name that starts like an address", "/", "127.0.0.1.evil.test", None, false),
            ("a top-level domain", "/", "test.", None, false),
            (
                "another site",
                "/v1/topics",
                "localhost:1",
                Some(("origin", "http://evil.test")),
                false,
            ),
            (
                "another port",
                "/v1/topics",
                "localhost:1",
                Some(("origin", "http://localhost:2")),
                false,
            ),
            ("a sandboxed page", "/v1/topics", "localhost:1", Some(("origin", "null")), false),
            ("an image", "/v1/topics", "localhost", Some(("sec-fetch-site", "cross-site")), false),
        ] {
            let (name, value) = header.unwrap_or(("accept", "*/*"));
            let request =
                Request::get(path).header(HOST, host).header(name, value).body(()).unwrap();
            assert_eq!(
                guard.check_origin(&request).and(guard.check_host(&request)).is_ok(),
                passes,
                "{case}"
            );
        }
    }
}
