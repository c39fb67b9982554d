//! A stream of sends. A task of its own reads them, so that one which waits for room keeps its place moving even
//! while the client reads no replies.

use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use holdfast_broker::{Code, Result};
use holdfast_proto::{
    Counts,
    v1::{MAX_ENCODED_BYTES, SendRequest, SendStreamResponse},
};
use tokio::sync::mpsc;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{calls::decoded_bytes, status};
use crate::{intake::Intake, native::Native};

/// The sends of one stream that may be under way. Beyond that, HTTP/2's flow control holds the sender back.
const IN_FLIGHT: usize = 64;
/// What one send costs besides its messages, and what the result of each message does until it is sent.
const SEND_BYTES: usize = 1 << 10;
const RESULT_BYTES: usize = 64;

type Reply = BoxFuture<'static, tonic::Result<SendStreamResponse>>;

pub(super) fn serve(
    native: Native,
    requests: Intake,
    stopping: CancellationToken,
) -> BoxStream<'static, tonic::Result<SendStreamResponse>> {
    let (replies, pending) = mpsc::channel(IN_FLIGHT);
    let reader = AbortOnDropHandle::new(tokio::spawn(async move {
        let read = stopping.run_until_cancelled(read(&native, requests, &replies)).await;
        if let Some(Err(error)) = read {
            _ = replies.send(async { Err(error) }.boxed()).await;
        }
    }));
    let next = |(mut pending, reader): (mpsc::Receiver<Reply>, _)| async {
        Some((pending.recv().await?.await, (pending, reader)))
    };
    stream::unfold((pending, reader), next).boxed()
}

async fn read(
    native: &Native,
    mut requests: Intake,
    replies: &mpsc::Sender<Reply>,
) -> tonic::Result<()> {
    let mut has_paused = false;
    while requests.has_more().await.map_err(status)? {
        if replies.capacity() == 0 && !std::mem::replace(&mut has_paused, true) {
            native.session().tab().admit(requests.window()).map_err(|full| status(full.into()))?;
        }
        let Ok(place) = replies.reserve().await else { break };
        place.send(Box::pin(next(native, &mut requests)).await?);
    }
    Ok(())
}

/// Gives the next send its place in the log. One that is refused does not end the stream.
async fn next(native: &Native, requests: &mut Intake) -> tonic::Result<Reply> {
    let tab = native.session().tab().open_another(SEND_BYTES);
    let native = native.on(&tab);
    let prefix = requests.prefix(MAX_ENCODED_BYTES, &tab).await.map_err(status)?;
    if prefix.is_some_and(|prefix| prefix.0[0] != 0) {
        return Err(status(Code::InvalidArgument.because("compressed calls are not supported")));
    }
    let admitted = async {
        let message = requests.message(native.session()).await?;
        tab.unpack(decoded_bytes(Counts::of_send(&message))).await?;
        Ok(message)
    };
    let admitted: Result<_> = admitted.await;
    let request = match admitted {
        Ok(message) => Ok(holdfast_proto::decode::<SendRequest>(message)?),
        Err(refusal) => {
            requests.pass_over_message(&tab).await.map_err(status)?;
            Err(refusal)
        }
    };
    let results = tab.cover(request.as_ref().map_or(0, |it| RESULT_BYTES * it.messages.len()));
    let reply = native.send_in_stream(request);
    Ok(reply.map(move |reply| (reply, tab, results)).map(|(reply, ..)| Ok(reply)).boxed())
}
