//! The HTTP API's answers to awkward and to bad requests.

use anyhow::Result;
use holdfast_tests::Cluster;
use serde_json::json;

use crate::send;

const MESSAGES: &str = "/v1/topics/orders/messages";

#[tokio::test]
async fn a_bad_request_is_told_why_and_stores_nothing() -> Result<()> {
    let cluster = Cluster::builder(1).args(["--auto-create-topics=false"]).start().await?;
    let http = cluster.node(1).http();
    let topic = http.request(http::Method::PUT, "/v1/topics/orders", "").await?.ok()?;
    let oversized = "x".repeat((4 << 20) + 1);
    let countless = format!(r#"{{"messages":[{}{{}}]}}"#, "{},".repeat(100_000));
    for (request, body, status, code, cause) in [
        ("GET /v1/topics/nope", "", 404, "topic_not_found", "nope"),
        ("POST /v1/topics/nope/messages?raw=true", "x", 404, "topic_not_found", "nope"),
        ("GET /v1/topics/orders/queues/4/messages", "", 404, "queue_not_found", "4"),
        ("GET /v1/topics/orders/queues/-1/messages", "", 400, "invalid_argument", "-1"),
        (
            "GET /v1/topics/orders/queues/0/messages?offset=-1",
            "",
            400,
            "invalid_argument",
            "offset",
        ),
        (
            "GET /v1/topics/orders/queues/0/messages?offset=99999999999999999999",
            "",
            400,
            "invalid_argument",
            "too large",
        ),
        (
            "GET /v1/topics/orders/queues/0/messages?wait=1",
            "",
            400,
            "invalid_argument",
            r#"did you mean "wait_ms""#,
        ),
        ("GET /v1/topics/orders/queues/0/messages?max=0", "", 400, "invalid_argument", "max"),
        (
            "GET /v1/topics/orders/queues/0/messages?tag=a&sql=b",
            "",
            400,
            "invalid_argument",
            "not both",
        ),
        ("GET /v1/topics/orders/queues/0/messages?sql=a%3D", "", 400, "invalid_filter", ""),
        (
            "GET /v1/topics/orders/queues/0/offset?at=2026-03-01",
            "",
            400,
            "invalid_argument",
            "RFC 3339",
        ),
        ("GET /v1/topics/orders/messages", "", 400, "invalid_argument", "id or key"),
        ("PUT /v1/topics/a%0Ab", "", 400, "invalid_name", r"a\nb"),
        ("PUT /v1/topics/%FF", "", 400, "invalid_argument", "UTF-8"),
        ("PUT /v1/topics/orders", r#"{"queues":0}"#, 400, "invalid_argument", "1 to 1024"),
        (
            "PUT /v1/topics/orders",
            r#"{"queus":8}"#,
            400,
            "invalid_argument",
            r#"did you mean "queues""#,
        ),
        (
            "PUT /v1/groups/billing",
            r#"{"retry_delays_ms":[]}"#,
            400,
            "invalid_argument",
            "at least one",
        ),
        ("POST /v1/topics/orders/messages", "{", 400, "invalid_argument", "bad JSON"),
        ("POST /v1/topics/orders/messages", "", 400, "invalid_argument", "messages"),
        ("POST /v1/topics/orders/messages?tag=a", "{}", 400, "invalid_argument", "raw=true"),
        (
            "POST /v1/topics/orders/messages",
            r#"{"messages":[{"body":""},{}]}"#,
            400,
            "invalid_argument",
            "messages[1]",
        ),
        (
            "POST /v1/topics/orders/messages",
            r#"{"messages":[{"body":""},{"body":"","queue":9}]}"#,
            404,
            "queue_not_found",
            "9",
        ),
        ("POST /v1/topics/orders/messages?raw=true", &oversized, 413, "too_large", "4194305"),
        (
            "POST /v1/topics/orders/messages?raw=true",
            &oversized.repeat(7),
            413,
            "too_large",
            "limit",
        ),
        (
            "PUT /v1/cluster/nodes/2",
            r#"{"peer_address":"nowhere"}"#,
            400,
            "invalid_argument",
            "host:port",
        ),
        ("POST /v1/topics/orders/messages", &countless, 413, "too_large", "100002 objects"),
        ("DELETE /v1/cluster", "", 405, "invalid_argument", "DELETE"),
        ("GET /v2", "", 404, "not_found", "no such path"),
    ] {
        let (method, path) = request.split_once(' ').expect("a method and a path");
        let reply = http.request(method.parse()?, path, body.to_owned()).await?;
        let error = reply.json()?["error"].take();
        assert_eq!((reply.status, &error["code"]), (status, &json!(code)), "{request}: {error}");
        assert!(
            error["message"].as_str().is_some_and(|message| message.contains(cause)),
            "{request}: {error}"
        );
    }
    assert_eq!(http.get("/v1/topics").await?.ok()?, json!({"topics": [topic]}));
    Ok(())
}

#[tokio::test]
async fn raw_bytes_come_back_whole() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let http = cluster.node(1).http();
    let path = format!("{MESSAGES}?raw=true&queue=2&tag=a+b&key=k&id=one");
    let mut want = json!({"results": [{"id": "one", "queue": 2, "offset": 0}]});
    for _resend in 0..2 {
        let reply = http.request(http::Method::POST, &path, &b"\xff\0"[..]).await?.ok()?;
        assert_eq!(reply, want);
        want["results"][0]["duplicate"] = true.into();
    }
    let pulled =
        http.get("/v1/topics/orders/queues/2/messages?offset=0").await?.ok()?["messages"][0].take();
    assert_eq!([&pulled["body_base64"], &pulled["tag"], &pulled["keys"][0]], ["/wA=", "a b", "k"]);
    Ok(())
}

#[tokio::test]
async fn a_foreign_web_page_is_refused() -> Result<()> {
    let cluster = Cluster::builder(1).args(["--allowed-hosts", "MQ.example.com"]).start().await?;
    let node = cluster.node(1);
    let body = json!({"messages": [{"body": "from a page"}]});
    for (name, value) in
        [("origin", "http://page.example"), ("origin", "null"), ("host", "page.example")]
    {
        let reply = node.http().header(name, value).post(MESSAGES, &body).await?;
        assert_eq!(
            (reply.status, reply.error_code().as_deref()),
            (403, Some("forbidden")),
            "{name}: {value}"
        );
    }
    // A page can post any bytes without asking first, but not over HTTP/2 as `application/grpc`.
    let framed = &b"\0\0\0\0\x08\x0a\x06orders"[..];
    assert_eq!(
        node.http()
            .request(http::Method::POST, "/holdfast.v1.Admin/PutTopic", framed)
            .await?
            .status,
        404
    );
    assert_eq!(node.http().get("/v1/topics").await?.ok()?, json!({"topics": []}));

    let own_page =
        node.http().header("host", "mq.example.com").header("origin", "https://mq.example.com");
    assert_eq!(send(&own_page, json!({"body": "from the console"})).await?["offset"], 0);
    Ok(())
}
