//! Answers the calls of nodes that lack a replica.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use futures::future::{BoxFuture, FutureExt};
use holdfast_model::Result;
use holdfast_raft::Call;

use super::{
    Scope,
    calls::Method,
    remote::{Header, decode, encode},
};
use crate::{
    Account, Connection, Credentials, Lane,
    session::{Session, rights::Caller},
    shards::out_of_reach,
};

/// About what a call's task and session take.
const CALL_BYTES: usize = 4 << 10;

impl Session {
    /// Runs for the life of the node.
    pub(crate) async fn serve_peers(self) {
        let (mut calls, mut accounts) = (self.root().replica.take_calls(), BTreeMap::new());
        while let Some(Call { from, request, mut reply }) = calls.recv().await {
            let account = accounts.entry(from).or_insert_with(|| self.commons().budget.account());
            let answer = self.take_call(account, &request);
            tokio::spawn(async move {
                let answer = tokio::select! {
                    biased;
                    answer = async { answer?.await } => answer,
                    () = reply.closed() => return,
                };
                _ = reply.send(answer.unwrap_or_else(|error| encode(&Result::<()>::Err(error))));
            });
        }
    }

    /// A send that has been prepared takes its place in the log's order here.
    fn take_call(
        &self,
        account: &Account,
        request: &Bytes,
    ) -> Result<BoxFuture<'static, Result<Bytes>>> {
        let (header, arguments) = decode::<Header>(request)?;
        let Header {
            method,
            shard: id,
            as_of,
            topic,
            group,
            voucher,
            login,
            address,
            member,
            error,
            timeout,
        } = header;
        let shard = self.shards.get(id).ok_or_else(|| out_of_reach(id))?;
        let credentials =
            login.map(|(access_key, secret)| Credentials::Secret { access_key, secret });
        let caller =
            Caller::new(Connection::new(0, address), credentials.unwrap_or_default(), voucher);
        let tab = account.open_tab(CALL_BYTES);
        let session =
            Self::of(Arc::clone(&self.shards), Arc::clone(&self.desk), caller, tab.clone());
        let session = Self { member, error: error.map(Into::into), timeout, ..session };
        if method == Method::store && topic.is_none() {
            // It is in memory already, and its own node holds its sender back.
            let room = account.charge(Lane::Writes, request.len());
            let (local, request) = (session.local(&shard), decode(arguments)?.0);
            // To wait for a barrier here would let later sends pass. Its own node tries it again, in order.
            let terms = local.terms(&request).map_err(|_| out_of_reach(id))?;
            let sent = local.submit_send(request, terms, Some(room));
            return Ok(sent.map(|sent| Ok(encode(&sent))).boxed());
        }
        let arguments = request.slice_ref(arguments);
        Ok(Box::pin(async move {
            let _open = tab;
            session.identify();
            if session.root().replica.applied() < as_of {
                session.barrier().await?;
            }
            let local = session.local(&shard);
            local
                .follow(Scope { topic: topic.as_ref(), group: group.as_ref(), ..Scope::any() })
                .await?;
            let answer = local.answer(method, &arguments)?;
            drop(arguments);
            Ok(answer.await)
        }))
    }
}
