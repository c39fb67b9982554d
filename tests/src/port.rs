//! Loopback ports that stay reserved while nothing listens on them.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    ops::Range,
};

use anyhow::{Context, Result};
use tokio::net::TcpSocket;

/// Above the default ports, and below those that the kernel gives to outgoing connections.
const CANDIDATES: Range<u16> = 12_000..32_000;

/// A TCP port that no other launcher takes until this is dropped, even while its node is down.
///
/// The reservation is the UDP port of the same number: other processes see it, and it ends with this one.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    _reservation: UdpSocket,
}

impl Port {
    /// Reserves a free port on 127.0.0.1.
    pub fn reserve() -> Result<Self> {
        CANDIDATES
            .into_iter()
            .find_map(|_| Self::take(rand::random_range(CANDIDATES)).ok())
            .context("no free port")
    }

    /// 127.0.0.1 and the port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Reserves this port, if it is free.
    pub fn take(number: u16) -> io::Result<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let reservation = UdpSocket::bind(address)?;
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(address)?;
        Ok(Self { address, _reservation: reservation })
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_reserved_port_can_be_listened_on_but_not_reserved_again() {
        let port = Port::reserve().unwrap();
        assert!(Port::take(port.address().port()).is_err());
        TcpListener::bind(port.address()).unwrap();
    }

    #[test]
    fn a_port_that_is_listened_on_is_not_reserved() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        assert!(Port::take(listener.local_addr().unwrap().port()).is_err());
    }
}
