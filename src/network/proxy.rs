//! The PROXY protocol, versions 1 and 2, by which a load balancer says whom it has connected.

use std::io;

use ppp::{v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::auth::Origin;

/// The part that every header of version 2 has. It ends in the length of the rest.
const FIXED_BYTES: usize = 16;
const LONGEST_LINE_BYTES: usize = 107;

/// Reads the header and not a byte more. The balancer's own connections, such as its health checks, keep their origin.
pub async fn read_header(stream: &mut (impl AsyncRead + Unpin), direct: Origin) -> io::Result<Origin> {
    let mut header = vec![0; v1::PROTOCOL_PREFIX.len()];
    stream.read_exact(&mut header).await?;
    let addresses = if header == v1::PROTOCOL_PREFIX.as_bytes() {
        while !header.ends_with(b"\n") && header.len() < LONGEST_LINE_BYTES {
            header.push(stream.read_u8().await?);
        }
        match v1::Header::try_from(&header[..]).map_err(malformed)?.addresses {
            v1::Addresses::Tcp4(addresses) => addresses.into(),
            v1::Addresses::Tcp6(addresses) => addresses.into(),
            v1::Addresses::Unknown => v2::Addresses::Unspecified,
        }
    } else if v2::PROTOCOL_PREFIX.starts_with(&header) {
        fill_to(FIXED_BYTES, &mut header, stream).await?;
        let rest = u16::from_be_bytes([header[FIXED_BYTES - 2], header[FIXED_BYTES - 1]]);
        fill_to(FIXED_BYTES + usize::from(rest), &mut header, stream).await?;
        let header = v2::Header::try_from(&header[..]).map_err(malformed)?;
        if header.command == v2::Command::Local { v2::Addresses::Unspecified } else { header.addresses }
    } else {
        return Err(io::Error::other("proxy_protocol is on, and the client sent no PROXY header"));
    };
    let (peer, local) = match addresses {
        v2::Addresses::IPv4(it) => {
            ((it.source_address, it.source_port).into(), (it.destination_address, it.destination_port).into())
        }
        v2::Addresses::IPv6(it) => {
            ((it.source_address, it.source_port).into(), (it.destination_address, it.destination_port).into())
        }
        v2::Addresses::Unspecified | v2::Addresses::Unix(_) => return Ok(direct),
    };
    Ok(Origin { proxy: Some(direct.peer.ip()), ..Origin::new(peer, local) })
}

async fn fill_to(length: usize, header: &mut Vec<u8>, stream: &mut (impl AsyncRead + Unpin)) -> io::Result<()> {
    let start = header.len();
    header.resize(length, 0);
    stream.read_exact(&mut header[start..]).await.map(drop)
}

fn malformed(error: impl std::error::Error) -> io::Error {
    io::Error::other(format!("malformed PROXY header: {error}"))
}
