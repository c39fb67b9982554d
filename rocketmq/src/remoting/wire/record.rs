//! Messages in the body of a command: the records that consumers read, and the items of a batch.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4};

use bytes::{Buf, BufMut, Bytes};
use holdfast_broker::{Locator, Message, Offset, Stored, TopicName, limits};

use super::{
    Malformed,
    frame::{length, take},
    header::take_sized,
    properties,
    system::{self, History},
};
use crate::attributes;

const MAGIC: u32 = 0xDAA3_20A7;

/// The system flag of a message whose transaction was committed.
const COMMITTED: u32 = 8;

/// Stands in for a host without an IPv4 address: C++ misreads a record that holds any other kind.
pub(crate) const NO_HOST: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);

/// A message as RocketMQ's own store would hold it.
pub(crate) struct Record<'a> {
    pub(crate) message: &'a Message,
    pub(crate) topic: &'a TopicName,
    pub(crate) offset: Offset,
    pub(crate) locator: Locator,
    pub(crate) history: History<'a>,
    pub(crate) redeliveries: u32,
    /// Where the client turns about this message: the node that it was read from.
    pub(crate) store_host: SocketAddrV4,
    pub(crate) extra_properties: &'a [(&'a str, &'a str)],
}

impl<'a> Record<'a> {
    pub(crate) fn new(stored: &'a Stored, topic: &'a TopicName, store_host: SocketAddrV4) -> Self {
        let Stored { ref message, ref sent_to, queue, offset, locator, stored_at_ms, checks } =
            *stored;
        let history = History { sent_to, queue, stored_at_ms, checks, is_pending: false };
        let (redeliveries, extra_properties) = (message.redeliveries, &[][..]);
        Self {
            message,
            topic,
            offset,
            locator,
            history,
            redeliveries,
            store_host,
            extra_properties,
        }
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let (message, History { queue, stored_at_ms, is_pending, .. }) =
            (self.message, self.history);
        let start = out.len();
        out.put_u32(0);
        out.put_u32(MAGIC);
        out.put_u32(crc32fast::hash(&message.body) & 0x7FFF_FFFF);
        out.put_u32(queue.0);
        out.put_i32(attributes::get(message, attributes::FLAG).unwrap_or(0));
        out.put_u64(self.offset.0);
        out.put_i64(self.locator.to_i64());
        // The other system flags say: not compressed, IPv4 hosts.
        let is_committed = message.attributes.has(attributes::TRANSACTIONAL) && !is_pending;
        out.put_u32(if is_committed { COMMITTED } else { 0 });
        out.put_u64(attributes::get(message, attributes::BORN_MS).unwrap_or(stored_at_ms));
        put_host(out, attributes::get(message, attributes::BORN_HOST).unwrap_or(NO_HOST));
        out.put_u64(stored_at_ms);
        put_host(out, self.store_host);
        out.put_u32(self.redeliveries);
        // Where the half message was.
        out.put_u64(0);
        out.put_u32(length(message.body.len()));
        out.put_slice(&message.body);
        let topic = self.topic_that_fits();
        out.put_u8(length(topic.len()));
        out.put_slice(topic.as_bytes());
        let properties_start = out.len();
        out.put_u16(0);
        let shown = system::shown(message, self.topic, self.history);
        properties::encode(message, self.extra_properties, &shown, out);

        let end = out.len();
        (&mut out[properties_start..]).put_i16(length(end - properties_start - 2));
        (&mut out[start..]).put_u32(length(end - start));
    }

    /// The retry topic of a group with a long name does not. Clients show a retry under its first topic anyway.
    fn topic_that_fits(&self) -> &str {
        let own = self.topic.as_str();
        let first = self.message.properties.get(Message::RETRY_TOPIC).map_or(own, String::as_str);
        let topic = if own.len() > limits::TOPIC_NAME_BYTES { first } else { own };
        &topic[..topic.floor_char_boundary(limits::TOPIC_NAME_BYTES)]
    }
}

fn put_host(out: &mut impl BufMut, host: SocketAddrV4) {
    out.put_u32(host.ip().to_bits());
    out.put_u32(host.port().into());
}

/// The "offset message id". Clients cut the locator out of it, and view a message at the host that it names.
pub(crate) fn offset_id(host: SocketAddrV4, locator: Locator) -> String {
    format!("{:08X}{:08X}{:016X}", host.ip().to_bits(), host.port(), locator.to_i64())
}

/// A record as a RocketMQ broker sent it.
#[derive(Debug)]
pub(crate) struct Raw {
    pub(crate) offset: u64,
    pub(crate) system_flags: i32,
    pub(crate) born_ms: u64,
    pub(crate) born_host: SocketAddr,
    pub(crate) stored_ms: u64,
    pub(crate) redeliveries: u32,
    store_host: Bytes,
    position: u64,
    pub(crate) is_intact: bool,
    pub(crate) item: Item,
}

impl Raw {
    /// What Java calls a message that has no id of its own.
    pub(crate) fn offset_id(&self) -> String {
        format!("{}{:016X}", hex::encode_upper(&self.store_host), self.position)
    }

    pub(crate) fn is_committed(&self) -> bool {
        self.system_flags.cast_unsigned() & 0xC == COMMITTED
    }
}

/// Reads the body of a pull's reply.
pub(crate) fn read_all(records: &Bytes) -> Result<Vec<Raw>, Malformed> {
    let (mut input, mut all) = (&records[..], Vec::new());
    while !input.is_empty() {
        let bytes = (input.try_get_u32()? as usize).saturating_sub(4);
        all.push(read(records, take(&mut input, bytes)?)?);
    }
    Ok(all)
}

fn read(records: &Bytes, mut input: &[u8]) -> Result<Raw, Malformed> {
    const BORN_ON_IPV6: i32 = 0x10;
    const STORED_ON_IPV6: i32 = 0x20;
    let (magic, checksum, _queue) =
        (input.try_get_u32()?, input.try_get_u32()?, input.try_get_u32()?);
    let (flag, offset, position) =
        (input.try_get_i32()?, input.try_get_u64()?, input.try_get_u64()?);
    let (system_flags, born_ms) = (input.try_get_i32()?, input.try_get_u64()?);
    let born_on: IpAddr = match system_flags & BORN_ON_IPV6 {
        0 => Ipv4Addr::from_bits(input.try_get_u32()?).into(),
        _ => Ipv6Addr::from_bits(input.try_get_u128()?).into(),
    };
    let born_host = SocketAddr::new(born_on, input.try_get_u32()?.try_into().unwrap_or(0));
    let stored_ms = input.try_get_u64()?;
    let store_host = take(&mut input, if system_flags & STORED_ON_IPV6 == 0 { 8 } else { 20 })?;
    let (redeliveries, _half) =
        (input.try_get_i32()?.try_into().unwrap_or(0), input.try_get_u64()?);
    let body = records.slice_ref(take_sized(&mut input)?);
    // The second version of the format has room for a longer topic.
    let topic_bytes =
        if magic == MAGIC { input.try_get_u8()?.into() } else { input.try_get_u16()?.into() };
    take(&mut input, topic_bytes)?;
    let properties_bytes = input.try_get_u16()?.into();
    let properties = records.slice_ref(take(&mut input, properties_bytes)?);
    Ok(Raw {
        offset,
        system_flags,
        born_ms,
        born_host,
        stored_ms,
        redeliveries,
        store_host: records.slice_ref(store_host),
        position,
        is_intact: checksum == 0 || checksum == crc32fast::hash(&body) & 0x7FFF_FFFF,
        item: Item { flag, body, properties },
    })
}

/// One message of a send.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Item {
    pub(crate) flag: i32,
    pub(crate) body: Bytes,
    pub(crate) properties: Bytes,
}

/// Reads a batch's items, each of which is:
///
/// ```text
/// i32 size | 8 unused bytes | i32 flag | i32 length, body | i16 length, properties
/// ```
pub(crate) fn batch_items(batch: &Bytes) -> impl Iterator<Item = Result<Item, Malformed>> {
    let read = |input: &mut &[u8]| {
        take(input, 12)?;
        let flag = input.try_get_i32()?;
        let body = batch.slice_ref(take_sized(input)?);
        let properties_bytes = input.try_get_u16()?.into();
        Ok(Item { flag, body, properties: batch.slice_ref(take(input, properties_bytes)?) })
    };
    let mut input = &batch[..];
    std::iter::from_fn(move || {
        (!input.is_empty()).then(|| read(&mut input).inspect_err(|_| input = &[]))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(10, 0, 0, 1), 9876);

    #[test]
    fn a_record_has_four_byte_hosts_whatever_the_sender_had() {
        let attributes = [("flag", "-2"), ("born_ms", "5"), ("born_host", "[::1]:80")];
        let message = Message {
            id: "i".into(),
            attributes: attributes.into_iter().collect(),
            redeliveries: 3,
            body: "hi".into(),
            ..Message::default()
        };
        let stored = Stored {
            message,
            sent_to: TopicName::new("T").unwrap(),
            queue: holdfast_broker::QueueId(1),
            offset: Offset(2),
            locator: Locator::from_i64(0x4000).unwrap(),
            stored_at_ms: 6,
            checks: 0,
        };
        let record = Record::new(&stored, &stored.sent_to, HOST);
        let mut out = Vec::new();
        record.write(&mut out);
        let want = "000000b1 daa320a7 58932aac 00000001 fffffffe 0000000000000002 0000000000004000 \
            00000000 0000000000000005 0000000000000000 0000000000000006 0a00000100002694 00000003 \
            0000000000000000 000000026869 0154 0053";
        let [read] = &read_all(&out.clone().into()).unwrap()[..] else { panic!("not one record") };
        assert_eq!((read.offset, read.stored_ms, read.item.flag, read.redeliveries), (2, 6, -2, 3));
        assert!(read.is_intact && read.offset_id() == offset_id(HOST, stored.locator));
        (1..out.len()).for_each(|end| assert!(read_all(&out[..end].to_vec().into()).is_err()));
        let (fixed, properties) = out.split_at(94);
        assert_eq!(hex::encode(fixed), want.replace(' ', ""));
        assert_eq!(
            str::from_utf8(properties).unwrap().replace('\x01', "=").replace('\x02', " "),
            "UNIQ_KEY=i CLUSTER=DefaultCluster MSG_REGION=DefaultRegion TRACE_ON=true WAIT=true "
        );
    }

    #[test]
    fn an_offset_id_is_the_host_and_the_locator() {
        let id = offset_id(HOST, Locator::from_i64(0xC00A).unwrap());
        assert_eq!(id, "0A00000100002694000000000000C00A");
    }

    #[test]
    fn a_batch_that_is_cut_short_ends_in_one_error() {
        let item = b"\0\0\0\x1b\0\0\0\0\0\0\0\0\0\0\0\x07\0\0\0\x02hi\0\x03a\x01b";
        let batch = Bytes::from([&item[..], &item[..26]].concat());
        let items: Vec<_> = batch_items(&batch).map(Result::ok).collect();
        let whole = Item { flag: 7, body: "hi".into(), properties: "a\x01b".into() };
        assert_eq!(items, [Some(whole), None]);
    }
}
