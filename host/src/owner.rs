//! Who owns the other end of a connection within this machine, by Linux's socket diagnostics (`man 7 sock_diag`).

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener},
    sync::LazyLock,
};

use rustix::{
    io::Errno,
    net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink},
    process::geteuid,
};

const REQUEST_BYTES: u32 = 72;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const IPPROTO_TCP: u8 = 6;
/// Where a reply has its kind, and then either its error or the socket's owner and file.
const KIND: usize = 4;
const ERRNO: usize = 16;
const UID: usize = 80;
const INODE: usize = 84;

/// A sandbox may withhold the diagnostics.
static CAN_TELL: LazyLock<bool> = LazyLock::new(|| {
    #[expect(clippy::disallowed_methods, reason = "it is only looked up")]
    let probe = TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    probe.is_ok_and(|it| matches!(it.local_addr().and_then(listening), Ok(Some(_))))
});

/// The user at `other`, unless that is this process's own or root.
pub(crate) fn stranger(own: SocketAddr, other: SocketAddr) -> io::Result<Option<u32>> {
    // A caller can choose another of the machine's addresses for its own end.
    let is_within = [own, other].iter().any(|end| end.ip().to_canonical().is_loopback());
    if !is_within || !*CAN_TELL {
        return Ok(None);
    }
    let user = match owner(other, own)? {
        Some(user) => user,
        None => listening(other)?.ok_or(io::ErrorKind::ConnectionReset)?,
    };
    Ok(Some(user).filter(|user| ![0, geteuid().as_raw()].contains(user)))
}

fn listening(address: SocketAddr) -> io::Result<Option<u32>> {
    owner(address, SocketAddr::new(address.ip(), 0))
}

/// `None` also for a socket that is closed, or not yet accepted. It is no one's file, and may pass for root's.
fn owner(local: SocketAddr, remote: SocketAddr) -> io::Result<Option<u32>> {
    let (family, kind) = (AddressFamily::NETLINK, SocketType::DGRAM);
    let kernel = net::socket_with(family, kind, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG))?;
    // The kernel answers before the send returns.
    net::send(&kernel, &request(local, remote), SendFlags::empty())?;
    let mut reply = [0; INODE + 4];
    net::recv(&kernel, &mut reply, RecvFlags::DONTWAIT)?;
    let word = |at: usize| u32::from_ne_bytes(std::array::from_fn(|byte| reply[at + byte]));
    if reply[KIND..].starts_with(&SOCK_DIAG_BY_FAMILY.to_ne_bytes()) {
        return Ok((word(INODE) != 0).then(|| word(UID)));
    }
    match Errno::from_raw_os_error(-word(ERRNO).cast_signed()) {
        Errno::NOENT => Ok(None),
        error => Err(error.into()),
    }
}

/// A `nlmsghdr` and an `inet_diag_req_v2`.
fn request(local: SocketAddr, remote: SocketAddr) -> Vec<u8> {
    let family = if local.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let padded = |ip: IpAddr| match ip {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let (sequence_and_sender, all_states, any_interface, any_cookie) =
        ([0; 8], [0xff; 4], [0; 4], [0xff; 8]);
    [
        &REQUEST_BYTES.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &sequence_and_sender,
        &[family.as_raw().to_le_bytes()[0], IPPROTO_TCP, 0, 0],
        &all_states,
        &local.port().to_be_bytes(),
        &remote.port().to_be_bytes(),
        &padded(local.ip()),
        &padded(remote.ip()),
        &any_interface,
        &any_cookie,
    ]
    .concat()
}

#[cfg(test)]
#[expect(clippy::disallowed_methods, reason = "the kernel knows only real sockets")]
mod tests {
    use std::net::TcpStream;

    use super::*;

    #[test]
    fn an_end_has_its_owner_until_it_is_closed() -> io::Result<()> {
        let listeners = ["127.0.0.1:0", "[::1]:0"].into_iter().flat_map(TcpListener::bind);
        for listener in listeners {
            let (callee, me) = (listener.local_addr()?, Some(geteuid().as_raw()));
            let call = TcpStream::connect(callee)?;
            let caller = call.local_addr()?;
            assert_eq!((owner(caller, callee)?, listening(callee)?), (me, me));
            assert_eq!(stranger(caller, callee)?, None);

            let _accepted = listener.accept()?;
            assert_eq!(stranger(callee, caller)?, None);
            drop(call);
            assert!(stranger(callee, caller).is_err());
        }
        Ok(())
    }
}
