//! The operations of the `Groups` service on leases, retries and dead letters.

use std::time::Duration;

use holdfast_broker::{
    Code, GroupName, MemberId, Offset, QueueId, ReceiveRequest, Result, Settlement, Start,
    TopicName, limits, text_hash,
};
use holdfast_proto::v1::{
    self as proto, list_dead_letters_response::DeadLetter, settle_request::Action,
};

use super::{Native, convert};

impl Native {
    pub(crate) async fn receive(
        &self,
        request: proto::ReceiveRequest,
    ) -> Result<proto::ReceiveResponse> {
        let member = Some(&request.member).filter(|it| !it.is_empty()).map(|it| MemberId::new(it));
        let session = self.session.clone().named(member.transpose()?);
        let request = ReceiveRequest {
            max_messages: convert::max_messages(request.max_messages),
            wait: convert::wait(request.wait_ms),
            lease: request.lease_ms.map_or(limits::DEFAULT_LEASE, Duration::from_millis),
            filter: convert::filter(request.filter)?,
            start: Start::At(convert::position(request.start)),
            retries_only: request.retries_only,
            batch_keys: request.batch_keys,
            request_id: Some(request.request_id).filter(|id| !id.is_empty()),
            ..ReceiveRequest::new(GroupName::new(&request.group)?, TopicName::new(&request.topic)?)
        };
        let shard = self.shard_of(&request.topic, text_hash(request.group.as_str()));
        let deliveries =
            session.receive(request).await?.into_iter().map(|delivery| proto::Delivery {
                message: Some(convert::stored(delivery.stored)),
                receipt: delivery.receipt.to_string(),
                attempt: delivery.attempt,
            });
        Ok(proto::ReceiveResponse { deliveries: deliveries.collect(), shard })
    }

    /// A receipt that does not parse fails alone, as a stale one does.
    pub(crate) async fn settle(
        &self,
        request: proto::SettleRequest,
    ) -> Result<proto::SettleResponse> {
        let mut session = self.session.clone();
        let settlement = match request.action {
            Some(Action::Ack(_)) => Settlement::Ack,
            Some(Action::Nack(nack)) => {
                session = session.with_error(&nack.error);
                Settlement::Nack(nack.delay_ms.map(Duration::from_millis))
            }
            Some(Action::Extend(extend)) => {
                Settlement::Extend(Duration::from_millis(extend.lease_ms))
            }
            Some(Action::Release(release)) => {
                Settlement::Release(Duration::from_millis(release.delay_ms))
            }
            None => {
                return Err(
                    Code::InvalidArgument.because("give one of ack, nack, extend and release")
                );
            }
        };
        let settled = session
            .settle_given(&GroupName::new(&request.group)?, &request.receipts, settlement)
            .await?;
        let results = settled
            .into_iter()
            .map(|it| proto::settle_response::Result { error: it.err().map(convert::error) });
        Ok(proto::SettleResponse { results: results.collect() })
    }

    pub(crate) async fn retry(&self, request: proto::RetryRequest) -> Result<proto::RetryResponse> {
        let (group, topic) = (GroupName::new(&request.group)?, TopicName::new(&request.topic)?);
        self.session
            .clone()
            .with_error(&request.error)
            .retry(&group, &topic, QueueId(request.queue), Offset(request.offset), request.attempts)
            .await?;
        Ok(proto::RetryResponse {})
    }

    pub(crate) async fn list_dead_letters(
        &self,
        request: proto::ListDeadLettersRequest,
    ) -> Result<proto::ListDeadLettersResponse> {
        let (group, max) =
            (GroupName::new(&request.group)?, convert::max_messages(request.max_messages));
        let letters =
            self.session.dead_letters(&group, Offset(request.offset), max).await?.into_iter();
        let letters = letters.map(|letter| DeadLetter {
            topic: letter.stored.origin().to_string(),
            origin_queue: letter.origin.map(|(queue, _)| queue.0),
            origin_offset: letter.origin.map(|(_, offset)| offset.0),
            attempts: letter.attempts,
            last_error: letter.error,
            message: Some(convert::stored(letter.stored)),
        });
        Ok(proto::ListDeadLettersResponse { dead_letters: letters.collect() })
    }

    pub(crate) async fn replay_dead_letters(
        &self,
        request: proto::ReplayDeadLettersRequest,
    ) -> Result<proto::ReplayDeadLettersResponse> {
        let chosen: Vec<_> = request.offsets.into_iter().map(Offset).collect();
        let chosen = Some(&chosen[..]).filter(|chosen| !chosen.is_empty());
        let max = match (request.max_messages, chosen) {
            (0, Some(_)) => limits::REPLAY_MESSAGES as usize,
            (given, _) => convert::max_messages(given),
        };
        let group = GroupName::new(&request.group)?;
        let done = self.session.replay_dead_letters(&group, chosen, max).await?;
        let replayed = done.taken.try_into().expect("no more than was asked for");
        Ok(proto::ReplayDeadLettersResponse { replayed, remaining: done.remaining as u64 })
    }

    pub(crate) async fn drop_dead_letters(
        &self,
        request: proto::DropDeadLettersRequest,
    ) -> Result<proto::DropDeadLettersResponse> {
        let (group, until) = (GroupName::new(&request.group)?, Offset(request.before_offset));
        let chosen: Vec<_> = request.offsets.into_iter().map(Offset).collect();
        let done =
            self.session.drop_dead_letters(&group, (until, &chosen), request.dry_run).await?;
        Ok(proto::DropDeadLettersResponse {
            dropped: done.taken as u64,
            remaining: done.remaining as u64,
        })
    }
}
