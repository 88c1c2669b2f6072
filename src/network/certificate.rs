//! Reads names from a client's certificate and formats them exactly as RabbitMQ does, so that the same users can log
//! in.

use std::net::IpAddr;

use x509_parser::asn1_rs::Any;
use x509_parser::prelude::*;

use crate::auth::TlsFacts;
use crate::id::Name;

/// The settings that say which name in a certificate is the user's name, or an MQTT client's id.
#[derive(Clone, Copy, Debug, Default)]
pub struct CertificateLogin {
    pub from: LoginFrom,
    /// For a login by alternative name: the kind of name, and its index among the names of that kind.
    pub kind: AlternativeName,
    pub index: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum LoginFrom {
    #[default]
    DistinguishedName,
    CommonName,
    AlternativeName,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum AlternativeName {
    #[default]
    Dns,
    Email,
    Uri,
    Ip,
    /// An `otherName`, such as Microsoft's user principal name.
    Other,
}

const ATTRIBUTES: [(&str, &str); 17] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "SERIALNUMBER"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "TITLE"),
    ("2.5.4.42", "GIVENNAME"),
    ("2.5.4.43", "INITIALS"),
    ("2.5.4.44", "GENERATIONQUALIFIER"),
    ("2.5.4.65", "PSEUDONYM"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("1.2.840.113549.1.9.1", "EMAILADDRESS"),
];

impl CertificateLogin {
    /// The certificate must have been verified.
    pub(super) fn describe(&self, certificate: &X509Certificate<'_>) -> TlsFacts {
        let validity = certificate.validity();
        let [from, until] = [validity.not_before, validity.not_after].map(|time| {
            let time = time.to_datetime();
            format!("{}T{:02}:{:02}:{:02}Z", time.date(), time.hour(), time.minute(), time.second())
        });
        TlsFacts {
            subject: distinguished(certificate.subject()),
            issuer: distinguished(certificate.issuer()),
            validity: Some(format!("{from} - {until}")),
            user: self.name_in(certificate),
            ..TlsFacts::default()
        }
    }

    pub(super) fn name_in(&self, certificate: &X509Certificate<'_>) -> Option<Name> {
        self.user(certificate).filter(|name| !name.is_empty()).map(|name| name.as_str().into())
    }

    fn user(&self, certificate: &X509Certificate<'_>) -> Option<String> {
        match self.from {
            LoginFrom::DistinguishedName => distinguished(certificate.subject()),
            LoginFrom::CommonName => {
                joined(certificate.subject().iter_common_name().map(|it| it.as_str().ok().map(String::from)), ",")
            }
            LoginFrom::AlternativeName => {
                let names = &certificate.subject_alternative_name().ok()??.value.general_names;
                names.iter().filter_map(|name| self.kind.read(name)).nth(self.index)
            }
        }
    }
}

impl AlternativeName {
    fn read(self, name: &GeneralName<'_>) -> Option<String> {
        match (self, name) {
            (Self::Dns, GeneralName::DNSName(text))
            | (Self::Email, GeneralName::RFC822Name(text))
            | (Self::Uri, GeneralName::URI(text)) => Some(text.to_string()),
            (Self::Ip, &GeneralName::IPAddress(bytes)) => {
                let short = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                short.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(|ip| ip.to_string())
            }
            (Self::Other, GeneralName::OtherName(_, tagged)) => {
                let (_, tagged) = Any::from_der(tagged).ok()?;
                let (_, text) = Any::from_der(tagged.data).ok()?;
                String::from_utf8(text.data.into()).ok()
            }
            _ => None,
        }
    }
}

/// A distinguished name in the form of RFC 4514, with the last part first. `None` if a part is not text.
fn distinguished(name: &X509Name<'_>) -> Option<String> {
    let attribute = |attribute: &AttributeTypeAndValue<'_>| {
        let id = attribute.attr_type().to_id_string();
        let kind = ATTRIBUTES.iter().find(|(known, _)| *known == id).map_or(id.as_str(), |(_, kind)| kind);
        Some(format!("{kind}={}", escaped(attribute.as_str().ok()?)))
    };
    let parts = Vec::from_iter(name.iter().map(|part| joined(part.iter().map(attribute), "+")));
    joined(parts.into_iter().rev(), ",")
}

fn joined(parts: impl Iterator<Item = Option<String>>, separator: &str) -> Option<String> {
    Some(parts.collect::<Option<Vec<_>>>()?.join(separator))
}

fn escaped(value: &str) -> String {
    let escape = |(at, byte): (usize, u8)| match char::from(byte) {
        special @ ('"' | '+' | ',' | ';' | '<' | '>' | '\\') => format!("\\{special}"),
        '#' if at == 0 => "\\#".into(),
        ' ' if at == 0 || at + 1 == value.len() => "\\ ".into(),
        plain @ ' '..='}' => plain.into(),
        _ => format!("\\{byte:02X}"),
    };
    value.bytes().enumerate().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_other_name_is_read_as_its_text() {
        let principal_name = rcgen::SanType::OtherName((vec![1, 3, 6, 1, 4, 1, 311, 20, 2, 3], "ada@mill".into()));
        let mut params = rcgen::CertificateParams::new(["localhost".into()]).unwrap();
        params.subject_alt_names.push(principal_name);
        let certificate = params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap();
        let login = CertificateLogin { from: LoginFrom::AlternativeName, kind: AlternativeName::Other, index: 0 };
        assert_eq!(login.user(&X509Certificate::from_der(certificate.der()).unwrap().1).unwrap(), "ada@mill");
    }
}
