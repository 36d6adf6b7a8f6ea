//! Where the agent listens.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};

const BACKLOG: u32 = 1024;

/// `[::]` is every address of both families, whatever the host's default is, and those of IPv4 on a host without IPv6.
pub async fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    if address.ip() == Ipv6Addr::UNSPECIFIED {
        bind_everywhere(TcpSocket::new_v6(), address.port()).await
    } else {
        TcpListener::bind(address).await
    }
}

async fn bind_everywhere(ipv6: io::Result<TcpSocket>, port: u16) -> io::Result<TcpListener> {
    let dual_stack = ipv6.and_then(|socket| {
        SockRef::from(&socket).set_only_v6(false)?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv6Addr::UNSPECIFIED, port).into())?;
        socket.listen(BACKLOG)
    });
    match dual_stack {
        Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await
        }
        outcome => outcome,
    }
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;
    use tokio::net::TcpStream;

    use super::*;

    #[tokio::test]
    async fn ipv4_is_served_on_a_host_without_ipv6_and_on_one_that_keeps_the_families_apart() {
        let apart = TcpSocket::new_v6().inspect(|socket| SockRef::from(socket).set_only_v6(true).unwrap());
        for ipv6 in [Err(Errno::AFNOSUPPORT.into()), apart] {
            let listener = bind_everywhere(ipv6, 0).await.unwrap();
            TcpStream::connect((Ipv4Addr::LOCALHOST, listener.local_addr().unwrap().port())).await.unwrap();
        }
    }
}
