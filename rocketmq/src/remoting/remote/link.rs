//! Asks RocketMQ's name servers and brokers. A connection carries one request at a time, and is kept for the next.

use std::{collections::HashMap, time::Duration};

use holdfast_broker::{Code, Result, Secret, abridged};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::remoting::wire::{
    Command, Malformed, PREFIX_BYTES, Prefix, code::reply, encode, signature,
};

const PATIENCE: Duration = Duration::from_secs(10);
const REMARK_BYTES: usize = 200;

/// A client of a RocketMQ cluster. All that it asks leaves the cluster as it is.
pub struct Remote {
    user: Option<(String, Secret)>,
    idle: Mutex<HashMap<String, Vec<TcpStream>>>,
}

impl Remote {
    /// With the access key and secret of an administrator, if the cluster has ACLs.
    pub fn new(user: Option<(String, Secret)>) -> Self {
        Self { user, idle: Mutex::default() }
    }

    /// The reply, if it is a success or has one of the `expected` codes.
    pub(super) async fn ask(
        &self,
        address: &str,
        mut request: Command,
        expected: &[i32],
    ) -> Result<Command> {
        if let Some((access_key, secret)) = &self.user {
            request = signature::sign(request, access_key, secret.expose());
        }
        let answer = match timeout(PATIENCE, self.exchange(address, &request)).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(Malformed::Io(error))) => {
                return Err(
                    Code::Unavailable.because(format_args!("cannot reach {address}: {error}"))
                );
            }
            Ok(Err(error)) => {
                let fault =
                    format!("{address} does not speak RocketMQ's classic protocol: {error}");
                return Err(Code::Unavailable.because(fault));
            }
            Err(_) => {
                return Err(Code::Unavailable.because(format_args!("{address} does not answer")));
            }
        };
        if answer.code == reply::SUCCESS || expected.contains(&answer.code) {
            return Ok(answer);
        }
        let remark = abridged(without_java(&answer.remark), REMARK_BYTES);
        // RocketMQ 4 has no code of its own for that.
        if answer.code == reply::NO_PERMISSION || answer.remark.contains("AclException") {
            return Err(Code::Forbidden.because(format_args!(
                "{address} refuses the access key, the secret or the right: {remark}"
            )));
        }
        let (asked, code) = (request.code, answer.code);
        Err(Code::Unavailable.because(format_args!(
            "{address} answered request {asked} with error {code}: {remark}"
        )))
    }

    #[expect(clippy::disallowed_methods, reason = "no RocketMQ is simulated")]
    async fn exchange(&self, address: &str, request: &Command) -> Result<Command, Malformed> {
        let mut frame = Vec::new();
        encode(request, &mut frame);
        loop {
            let kept = self.idle.lock().get_mut(address).and_then(Vec::pop);
            let was_kept = kept.is_some();
            let mut stream = match kept {
                Some(stream) => stream,
                None => TcpStream::connect(address).await?,
            };
            match round_trip(&mut stream, &frame).await {
                Ok(answer) => {
                    self.idle.lock().entry(address.into()).or_default().push(stream);
                    return Ok(answer);
                }
                // A broker closes what has been idle for two minutes.
                Err(_) if was_kept => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// A remark may have an exception's class before its message, and the stack after it.
fn without_java(remark: &str) -> &str {
    let line = remark.lines().next().unwrap_or_default();
    let message = line.split_once("Exception: ").map_or(line, |(_, message)| message);
    message.split_once(", org.apache.").map_or(message, |(message, _)| message)
}

async fn round_trip(stream: &mut TcpStream, frame: &[u8]) -> Result<Command, Malformed> {
    stream.write_all(frame).await?;
    loop {
        let mut prefix = [0; PREFIX_BYTES];
        stream.read_exact(&mut prefix).await?;
        let prefix = Prefix::read(prefix)?;
        let mut rest = vec![0; prefix.header_bytes + prefix.body_bytes];
        stream.read_exact(&mut rest).await?;
        let command = prefix.command(&rest[..prefix.header_bytes])?;
        if command.is_reply() {
            return Ok(command.with_body(bytes::Bytes::from(rest).slice(prefix.header_bytes..)));
        }
    }
}
