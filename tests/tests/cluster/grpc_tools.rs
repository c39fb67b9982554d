//! The standard gRPC services on which probes and tools such as grpcurl rely.

use anyhow::{Context, Result, bail, ensure};
use holdfast_tests::{Cluster, Node, eventually};
use prost::Message;
use prost_types::FileDescriptorProto;
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};

async fn channel(node: &Node) -> Result<Channel> {
    Ok(Endpoint::from_shared(format!("http://{}", node.address()))?.connect().await?)
}

async fn reports(node: &Node, want: ServingStatus) -> Result<()> {
    eventually(&format!("gRPC health is {want:?}"), || async {
        let reply =
            HealthClient::new(channel(node).await?).check(HealthCheckRequest::default()).await?;
        ensure!(reply.get_ref().status() == want, "{reply:?}");
        Ok(())
    })
    .await
}

async fn reflect(node: &Node, request: MessageRequest) -> Result<MessageResponse> {
    let request = ServerReflectionRequest { host: String::new(), message_request: Some(request) };
    let mut client = ServerReflectionClient::new(channel(node).await?);
    let mut replies =
        client.server_reflection_info(futures::stream::iter([request])).await?.into_inner();
    replies.message().await?.and_then(|reply| reply.message_response).context("an empty reply")
}

#[tokio::test]
async fn health_follows_whether_the_node_has_a_leader() -> Result<()> {
    let cluster = Cluster::builder(3).build()?;
    let node = cluster.node(1);
    node.start()?;
    reports(node, ServingStatus::NotServing).await?;
    cluster.start_all().await?;
    reports(node, ServingStatus::Serving).await?;
    cluster.others(node).into_iter().for_each(Node::kill);
    reports(node, ServingStatus::NotServing).await
}

#[tokio::test]
async fn reflection_lists_and_describes_the_services() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = cluster.node(1);
    let MessageResponse::ListServicesResponse(list) =
        reflect(node, MessageRequest::ListServices("*".into())).await?
    else {
        bail!("no list of services")
    };
    for name in [
        "holdfast.v1.Messaging",
        "holdfast.v1.Groups",
        "holdfast.v1.Admin",
        "grpc.health.v1.Health",
    ] {
        assert!(
            list.service.iter().any(|service| service.name == name),
            "{name} is not in {list:?}"
        );
        let reply = reflect(node, MessageRequest::FileContainingSymbol(name.into())).await?;
        let MessageResponse::FileDescriptorResponse(files) = reply else {
            bail!("{name}: {reply:?}")
        };
        let file = FileDescriptorProto::decode(files.file_descriptor_proto[0].as_slice())?;
        assert!(file.service.iter().any(|service| format!(
            "{}.{}",
            file.package(),
            service.name()
        ) == name));
    }
    Ok(())
}
