//! A setting's value as the operator wrote it, and its parsers.

use std::fmt::Display;
use std::net::{IpAddr, ToSocketAddrs};
use std::num::IntErrorKind;
use std::ops::RangeInclusive;
use std::str::FromStr;

use bytesize::ByteSize;

use crate::catalog::Pattern;
use crate::id::Name;
use crate::limits;
use crate::network::{ListenAddress, Sourced};

/// The text of one setting's value, and where it comes from.
pub struct SettingValue<'a> {
    pub text: &'a str,
    /// The word of the key that matches the `*` in the setting's pattern. Empty if there is none.
    pub word: &'a str,
    /// What error messages name, such as `rabbitmq.conf:12: heartbeat` or `--amqp`.
    pub source: &'a str,
    /// Whether this is the setting's first value in the files, or its first in the flags. A list is then emptied first.
    pub is_first: bool,
}

/// Why a setting's value is not applied as it was given.
pub enum SettingError {
    /// The value is invalid, and the broker does not start.
    Refused(String),
    /// The setting has no effect. The broker warns and starts.
    Unused(&'static str),
    /// The value is beyond a limit, and this one has been applied instead. The broker warns and starts.
    Replaced(String),
}

impl<T: Into<String>> From<T> for SettingError {
    fn from(cause: T) -> Self {
        Self::Refused(cause.into())
    }
}

type ParseResult<T> = Result<T, SettingError>;

impl SettingValue<'_> {
    pub fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> ParseResult<T> {
        let chosen = choices.iter().find(|(name, _)| self.is(name)).map(|(_, choice)| *choice);
        chosen.ok_or_else(|| format!("expected {}", Vec::from_iter(choices.iter().map(|it| it.0)).join(" or ")).into())
    }

    pub fn switch(&self) -> ParseResult<bool> {
        self.choice(&[("true", true), ("false", false)])
    }

    pub fn number<T: FromStr + PartialOrd + Display>(&self, range: RangeInclusive<T>) -> ParseResult<T> {
        let number = self.text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("expected a number from {} to {}", range.start(), range.end()).into())
    }

    /// Applies a number, or the nearest one in the range. This is for keys that RabbitMQ gives a wider range.
    pub fn nearest<T: Copy + Into<u64> + TryFrom<u64>>(
        &self,
        range: RangeInclusive<T>,
        apply: impl FnOnce(T),
    ) -> ParseResult<()> {
        let given = match self.text.parse::<u64>() {
            Ok(number) => number,
            Err(error) if *error.kind() == IntErrorKind::PosOverflow || self.is("infinity") => u64::MAX,
            Err(_) => return Err("expected a number of at least 0".into()),
        };
        let nearest = given.clamp((*range.start()).into(), (*range.end()).into());
        apply(T::try_from(nearest).unwrap_or(*range.end()));
        if nearest == given { Ok(()) } else { Err(SettingError::Replaced(nearest.to_string())) }
    }

    pub fn size(&self, range: RangeInclusive<u64>) -> ParseResult<u64> {
        let bytes = self.text.parse::<ByteSize>().map_err(|_| "expected a size such as 65536, 50MB or 2GiB")?.as_u64();
        let [least, most] = [range.start(), range.end()].map(|bytes| ByteSize(*bytes));
        if range.contains(&bytes) { Ok(bytes) } else { Err(format!("expected a size from {least} to {most}").into()) }
    }

    /// A count that may be `infinity`.
    pub fn limit(&self) -> ParseResult<Option<u64>> {
        if self.is("infinity") {
            return Ok(None);
        }
        self.text.parse().map(Some).map_err(|_| "expected a number of at least 0, or infinity".into())
    }

    /// Milliseconds, from a number of them or from a time with units, such as `1d12h`.
    pub fn duration(&self, range: RangeInclusive<u64>) -> ParseResult<u64> {
        let millis = self.text.parse().ok().or_else(|| millis_in(self.text)).filter(|millis| range.contains(millis));
        millis.ok_or_else(|| "expected a time of up to ten years, such as 500ms, 30s or 1d12h".into())
    }

    /// A size for one of RabbitMQ's keys in which `KB`, `MB` and `GB` count in 1024s.
    pub fn binary_size(&self, range: RangeInclusive<u64>) -> ParseResult<u64> {
        let text = self.text.to_ascii_uppercase().replace("KB", "KiB").replace("MB", "MiB").replace("GB", "GiB");
        SettingValue { text: &text, ..*self }.size(range)
    }

    /// The word that stands for the `*` of the key, as a name.
    pub fn id(&self) -> ParseResult<Name> {
        SettingValue { text: self.word, ..*self }.name()
    }

    pub fn name(&self) -> ParseResult<Name> {
        let fits = (1..=limits::NAME_BYTES).contains(&self.text.len());
        fits.then(|| self.text.into()).ok_or_else(|| format!("expected 1 to {} bytes", limits::NAME_BYTES).into())
    }

    /// Names with commas between them.
    pub fn names(&self) -> ParseResult<Vec<Name>> {
        let texts = self.text.split(',').map(str::trim).filter(|text| !text.is_empty());
        texts.map(|text| SettingValue { text, ..*self }.name()).collect()
    }

    pub fn password(&self) -> ParseResult<String> {
        match self.text {
            "" => Err("a password cannot be empty".into()),
            text if text.starts_with("encrypted:") => Err("RabbitMQ's encrypted values cannot be read".into()),
            text => Ok(text.into()),
        }
    }

    pub fn pattern(&self) -> ParseResult<Pattern> {
        Pattern::new(self.text).map_err(|_| "expected a regular expression".into())
    }

    pub fn ip(&self) -> ParseResult<IpAddr> {
        self.text.trim_matches(['[', ']']).parse().map_err(|_| "expected an IP address".into())
    }

    /// A port on all interfaces, or a host and a port. As in RabbitMQ, an IPv6 address needs no brackets.
    pub fn address(&self) -> ParseResult<Sourced<ListenAddress>> {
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

    /// Updates a list that is written as `KEY.NAME = true`, or emptied with `KEY = none`.
    pub fn update_list(&self, names: &mut Vec<Name>) -> ParseResult<()> {
        if self.word.is_empty() {
            return self.choice(&[("none", ())]).map(|()| names.clear());
        }
        let names = self.list(names);
        if !self.is("none") && self.switch()? {
            names.push(self.word.into());
        }
        Ok(())
    }

    /// Like [`SettingValue::update_list`], but the names that the list has by default stay unless a line takes them out.
    pub fn update_list_keeping_defaults(&self, names: &mut Vec<Name>) -> ParseResult<()> {
        names.retain(|name| name.as_str() != self.word);
        SettingValue { is_first: false, ..*self }.update_list(names)
    }

    /// Adds to a list of addresses. The value `none` empties the list.
    pub fn add_address(&self, addresses: &mut Vec<Sourced<ListenAddress>>) -> ParseResult<()> {
        if self.is("none") {
            addresses.clear();
        } else {
            self.list(addresses).push(self.address()?);
        }
        Ok(())
    }

    /// Accepts only the given values, for a security setting whose other values springhare cannot honour.
    pub fn only(&self, values: &[&str], lack: &str) -> ParseResult<()> {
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
