//! A value as the operator wrote it, and the ways of reading it.

use std::fmt::Display;
use std::net::{IpAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::str::FromStr;

use bytesize::ByteSize;

use crate::catalog::Pattern;
use crate::id::Name;
use crate::limits;
use crate::network::{ListenAddress, Sourced};

pub struct Given<'a> {
    pub text: &'a str,
    /// The word of the key that stands where its pattern has `*`, or nothing.
    pub word: &'a str,
    /// Such as `rabbitmq.conf:12: heartbeat`, or `--amqp`.
    pub source: &'a str,
    /// Whether the files, or the flags, give this setting for the first time. A list then starts anew.
    pub is_first: bool,
}

pub enum Objection {
    /// The broker does not start.
    Refused(String),
    /// The broker warns, and goes on.
    Unused(&'static str),
}

impl<T: Into<String>> From<T> for Objection {
    fn from(cause: T) -> Self {
        Self::Refused(cause.into())
    }
}

type Read<T> = Result<T, Objection>;

impl Given<'_> {
    pub fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Read<T> {
        let chosen = choices.iter().find(|(name, _)| self.is(name)).map(|(_, choice)| *choice);
        chosen.ok_or_else(|| format!("expected {}", Vec::from_iter(choices.iter().map(|it| it.0)).join(" or ")).into())
    }

    pub fn switch(&self) -> Read<bool> {
        self.choice(&[("true", true), ("false", false)])
    }

    pub fn number<T: FromStr + PartialOrd + Display>(&self, range: RangeInclusive<T>) -> Read<T> {
        let number = self.text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("expected a number from {} to {}", range.start(), range.end()).into())
    }

    pub fn size(&self, range: RangeInclusive<u64>) -> Read<u64> {
        let bytes = self.text.parse::<ByteSize>().map_err(|_| "expected a size such as 65536, 50MB or 2GiB")?.as_u64();
        let [least, most] = [range.start(), range.end()].map(|bytes| ByteSize(*bytes));
        if range.contains(&bytes) { Ok(bytes) } else { Err(format!("expected a size from {least} to {most}").into()) }
    }

    /// A count that may be `infinity`.
    pub fn limit(&self) -> Read<Option<u64>> {
        if self.is("infinity") {
            return Ok(None);
        }
        self.text.parse().map(Some).map_err(|_| "expected a number of at least 0, or infinity".into())
    }

    /// Milliseconds, from a number of them or from a time with units, such as `1d12h`.
    pub fn duration(&self, range: RangeInclusive<u64>) -> Read<u64> {
        let millis = self.text.parse().ok().or_else(|| millis_in(self.text)).filter(|millis| range.contains(millis));
        millis.ok_or_else(|| "expected a time of up to ten years, such as 500ms, 30s or 1d12h".into())
    }

    /// A size for one of RabbitMQ's keys in which `KB`, `MB` and `GB` count in 1024s.
    pub fn binary_size(&self, range: RangeInclusive<u64>) -> Read<u64> {
        let text = self.text.to_ascii_uppercase().replace("KB", "KiB").replace("MB", "MiB").replace("GB", "GiB");
        Given { text: &text, ..*self }.size(range)
    }

    /// The word that stands for the `*` of the key, as a name.
    pub fn id(&self) -> Read<Name> {
        Given { text: self.word, ..*self }.name()
    }

    pub fn name(&self) -> Read<Name> {
        let fits = (1..=limits::NAME_BYTES).contains(&self.text.len());
        fits.then(|| self.text.into()).ok_or_else(|| format!("expected 1 to {} bytes", limits::NAME_BYTES).into())
    }

    pub fn password(&self) -> Read<String> {
        match self.text {
            "" => Err("a password cannot be empty".into()),
            text if text.starts_with("encrypted:") => Err("RabbitMQ's encrypted values cannot be read".into()),
            text => Ok(text.into()),
        }
    }

    pub fn pattern(&self) -> Read<Pattern> {
        Pattern::new(self.text).map_err(|_| "expected a regular expression".into())
    }

    pub fn ip(&self) -> Read<IpAddr> {
        self.text.trim_matches(['[', ']']).parse().map_err(|_| "expected an IP address".into())
    }

    /// A port on all interfaces, or a host and a port. As in RabbitMQ, an IPv6 address needs no brackets.
    pub fn address(&self) -> Read<Sourced<ListenAddress>> {
        let address = match self.text.parse() {
            Ok(port) => Some(ListenAddress { ip: None, port }),
            Err(_) => self.text.to_socket_addrs().ok().and_then(|mut found| found.next()).map(ListenAddress::from),
        };
        Ok(self.sourced(address.ok_or("expected a port, or an address such as 127.0.0.1:5672 or [::1]:5672")?))
    }

    pub fn sourced<T>(&self, value: T) -> Sourced<T> {
        Sourced { value, source: self.source.into() }
    }

    pub fn list<'a, T>(&self, list: &'a mut Vec<T>) -> &'a mut Vec<T> {
        if self.is_first {
            list.clear();
        }
        list
    }

    /// For a list that is written as `KEY.NAME = true`, or as `KEY = none`.
    pub fn enlist(&self, names: &mut Vec<Name>) -> Read<()> {
        if self.word.is_empty() {
            return self.choice(&[("none", ())]).map(|()| names.clear());
        }
        self.list(names).extend(self.switch()?.then(|| self.word.into()));
        Ok(())
    }

    /// Like [`Given::enlist`], but the names that the list has by default stay unless a line takes them out.
    pub fn amend(&self, names: &mut Vec<Name>) -> Read<()> {
        names.retain(|name| name.as_str() != self.word);
        Given { is_first: false, ..*self }.enlist(names)
    }

    /// For a list of addresses, which `none` empties.
    pub fn add_address(&self, addresses: &mut Vec<Sourced<ListenAddress>>) -> Read<()> {
        if self.is("none") {
            addresses.clear();
        } else {
            self.list(addresses).push(self.address()?);
        }
        Ok(())
    }

    /// For a matter of security in which springhare has no choice to offer.
    pub fn only(&self, values: &[&str], lack: &str) -> Read<()> {
        if values.iter().any(|value| self.is(value)) {
            Ok(())
        } else {
            Err(format!("cannot be honoured: {lack}").into())
        }
    }
}

fn millis_in(mut rest: &str) -> Option<u64> {
    const DAY: f64 = 86_400_000.0;
    const UNITS: [(&str, f64); 7] =
        [("ms", 1.0), ("s", 1e3), ("m", 60e3), ("h", 3600e3), ("d", DAY), ("w", 7.0 * DAY), ("f", 14.0 * DAY)];
    let mut millis = 0.0;
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|it: char| !it.is_ascii_digit() && it != '.')?);
        let (unit, factor) = UNITS.into_iter().find(|(unit, _)| after.starts_with(unit))?;
        millis += number.parse::<f64>().ok()? * factor;
        rest = &after[unit.len()..];
    }
    Some(millis.ceil() as u64)
}
