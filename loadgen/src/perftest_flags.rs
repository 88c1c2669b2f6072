//! PerfTest's short flags of several letters, such as `-qa`. clap would read each as `-q a`, so they are replaced by the
//! long flags before it sees them.

use std::ffi::OsString;

const SPELLINGS: [(&str, &str); 22] = [
    ("-ad", "--auto-delete"),
    ("-cri", "--connection-recovery-interval"),
    ("-dcr", "--disable-connection-recovery"),
    ("-mp", "--message-properties"),
    ("-mpe", "--metrics-prometheus-endpoint"),
    ("-mpp", "--metrics-prometheus-port"),
    ("-mpr", "--metrics-prometheus"),
    ("-mpx", "--metrics-prefix"),
    ("-mt", "--metrics-tags"),
    ("-na", "--nack"),
    ("-qa", "--queue-args"),
    ("-qp", "--queue-pattern"),
    ("-qpf", "--queue-pattern-from"),
    ("-qpt", "--queue-pattern-to"),
    ("-qq", "--quorum-queue"),
    ("-re", "--requeue"),
    ("-se", "--sasl-external"),
    ("-sni", "--server-name-indication"),
    ("-udsc", "--use-default-ssl-context"),
    ("-vl", "--variable-latency"),
    ("-vr", "--variable-rate"),
    ("-vs", "--variable-size"),
];

/// PerfTest's other flags of several letters. Left to clap, `-ew` would name the exchange `w`.
const UNSUPPORTED: &str = "-bc -bfc -ca -cal -csd -ct -ctp -ei -em -env -ew -hst -isn -ist -jb -ll -ma -mc -mcl -mcla \
    -mf -mh -mjgc -mjm -mjp -mjt -mlb -ms -niot -niotp -nty -ntyep -ntykq -ntyt -o2gr -o2id -o2p -o2sec -o2uri -pi -po \
    -prsd -pst -qf -rkcs -sb -sco -smssb -sq -sst -st -sul -tnd -trbs -tsbs";

/// Replaces PerfTest's spellings in a command line, up to a `--`. `-h` stands for `--uri` if a URI follows, and
/// otherwise still asks for help.
pub fn expand(words: impl IntoIterator<Item = OsString>) -> Result<Vec<OsString>, String> {
    let mut words = words.into_iter().peekable();
    let mut expanded = Vec::new();
    while let Some(word) = words.next_if(|word| word != "--") {
        let text = word.to_str().unwrap_or_default();
        let (flag, value) = text.split_at(text.find('=').unwrap_or(text.len()));
        let has_value = !value.is_empty() || words.peek().is_some_and(|next| next.to_string_lossy().contains(':'));
        let long = match flag {
            "-h" if has_value => Some("--uri"),
            "-?" => Some("--help"),
            "-v" => Some("--version"),
            _ if UNSUPPORTED.split(' ').any(|unsupported| unsupported == flag) => {
                return Err(format!("PerfTest's flag {flag} is not supported"));
            }
            _ => SPELLINGS.iter().find(|(short, _)| *short == flag).map(|(_, long)| *long),
        };
        expanded.push(long.map(|long| format!("{long}{value}").into()).unwrap_or(word));
    }
    expanded.extend(words);
    Ok(expanded)
}

/// The spellings, for the end of `--help`.
pub fn help() -> String {
    let lines = SPELLINGS.map(|(short, long)| format!("\n  {short:<8}{long}"));
    format!("PerfTest's spellings:\n  -h URI  --uri URI{}", lines.concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(line: &str) -> Result<OsString, String> {
        expand(line.split(' ').map(OsString::from)).map(|words| words.join(" ".as_ref()))
    }

    #[test]
    fn only_whole_flags_are_replaced() {
        assert_eq!(
            expanded("-qa a=-ad -ad=false -q 5 -- -qq").unwrap(),
            "--queue-args a=-ad --auto-delete=false -q 5 -- -qq"
        );
    }

    #[test]
    fn h_asks_for_help_unless_a_uri_follows() {
        assert_eq!(expanded("-h amqp://host -h -a -h").unwrap(), "--uri amqp://host -h -a -h");
    }

    #[test]
    fn a_flag_that_is_not_supported_is_not_taken_for_another() {
        assert_eq!(expanded("-ew idle").unwrap_err(), "PerfTest's flag -ew is not supported");
    }
}
