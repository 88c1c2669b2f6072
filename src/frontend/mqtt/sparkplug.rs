//! With `mqtt.sparkplug`, the dot in a topic's first level `spBv1.0` does not separate words of the routing key.

use std::borrow::Cow;

/// What stands for that dot inside the broker.
const DOT: &str = "___";

pub fn from_client(topic: &str) -> Cow<'_, str> {
    replace_in_version(topic, ".", DOT)
}

pub fn for_client(topic: &str) -> Cow<'_, str> {
    replace_in_version(topic, DOT, ".")
}

fn replace_in_version<'a>(topic: &'a str, from: &str, to: &str) -> Cow<'a, str> {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let rest = topic.strip_prefix("spAv").or_else(|| topic.strip_prefix("spBv"));
    match rest.and_then(|rest| rest.split_once('/')?.0.split_once(from)) {
        Some((major, minor)) if is_number(major) && is_number(minor) => topic.replacen(from, to, 1).into(),
        _ => topic.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_dot_of_a_sparkplug_version_is_replaced() {
        assert_eq!(from_client("spBv1.0/plant/a.b"), "spBv1___0/plant/a.b");
        assert_eq!(for_client("spBv1___0/plant/a___b"), "spBv1.0/plant/a___b");
        assert_eq!(from_client("spCv1.0/plant"), "spCv1.0/plant");
    }
}
