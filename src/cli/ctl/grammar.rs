//! The command line's grammar, built from the verbs' usage lines and one table of options.

use clap::{Arg, ArgAction, Command, value_parser};

use super::verbs::{self, Verb};

/// In a usage line, `<word>` is required, `[word]` optional, `[word...]` repeated, and `--word` one of [`options`].
pub fn grammar(name: &'static str) -> Command {
    Command::new(name)
        .bin_name(name)
        .about("Operates a broker, with the verbs of rabbitmqctl and rabbitmq-diagnostics")
        .version(env!("CARGO_PKG_VERSION"))
        .args_override_self(true)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand_value_name("VERB")
        .subcommand_help_heading("Verbs")
        .args(general_options().map(|option| option.global(true).help_heading("General options")))
        .subcommands(verbs::of_program(name).into_iter().map(|verb| subcommand(verb, name)))
}

fn subcommand(verb: &Verb, program: &str) -> Command {
    let arguments = verb.usage.split_whitespace().skip(1).map(|word| match word.strip_prefix("--") {
        Some(long) => options(program).into_iter().find(|option| option.get_id() == long).expect("a known option"),
        // An operand takes the place of the general option of its name, as `<vhost>` does.
        None => Arg::new(word.trim_matches(['<', '>', '[', ']', '.']))
            .required(word.starts_with('<'))
            .action(if word.contains("...") { ArgAction::Append } else { ArgAction::Set }),
    });
    let columns = verb.columns().map(|columns| format!("Columns: {}", Vec::from_iter(columns).join(", ")));
    Command::new(verb.name()).about(verb.about).args(arguments).after_help(columns.unwrap_or_default())
}

fn general_options() -> [Arg; 10] {
    [
        option("url", "The HTTP API [default: http://guest:guest@127.0.0.1:15672]")
            .env("SPRINGHARE_URL")
            .hide_env_values(true),
        option("node", "The node on this host, if there is no URL").short('n'),
        option("vhost", "The vhost").short('p').default_value("/"),
        switch("quiet", "Print no banner").short('q'),
        switch("silent", "Print no banner and no table headers").short('s'),
        switch("no-table-headers", "Print no table headers"),
        switch("table-headers", "Print table headers, as is the default").overrides_with("no-table-headers"),
        option("formatter", "How to print").value_parser(["table", "json", "csv", "pretty_table"]),
        number(
            "timeout",
            "Seconds to wait for an answer [default: 60; await_startup 300, wait 10, shutdown and stop 120]",
        )
        .short('t'),
        switch("longnames", "Node names may always be long").short('l').hide(true),
    ]
}

fn options(program: &str) -> Vec<Arg> {
    vec![
        option("address", "The host to connect to").short('a'),
        switch("all", "Every kind; for a purge, also the messages that await a retry, and held dead letters"),
        option("apply-to", "What the policy is for").default_value("all"),
        option("binding-keys", "The keys of the partitions, separated by commas")
            .alias("routing-keys")
            .conflicts_with("partitions"),
        option("default-queue-type", "The type of a queue that names none"),
        option("description", "What the vhost is for").short('d'),
        switch("enabled", "Only those that are enabled by name").short('E'),
        option("filter", "Only the topics that match this MQTT topic filter").default_value("#"),
        option("format", "The file's format").value_parser(["json"]).ignore_case(true),
        switch("global", "Everywhere, or for everyone"),
        switch("idempotent", "Succeed if the node is not running"),
        switch("if-empty", "Only if it has no messages").short('e'),
        switch("if-unused", "Only if it has no consumers").short('u'),
        switch("implicitly-enabled", "Only those that are enabled by name or as a dependency").short('e'),
        number("initial-cluster-size", "How many replicas each partition has"),
        option("leader-locator", "Where the partitions' leaders go").value_parser(["client-local", "balanced"]),
        number("limit", "At most so many; 0 is all").default_value("0"),
        switch("local", "Only those of this node"),
        option("max-age", "How long messages are kept, such as 7D or P7D"),
        option("max-length-bytes", "The size to which each partition is limited, such as 20GB"),
        switch("minimal", "Print only the names").short('m'),
        switch("offline", "Only the nodes that are down; for plugins, the same as without"),
        switch("offset", "Only the stored offsets"),
        switch("online", "Only the nodes that are up; for plugins, the same as without"),
        switch("opt-in", "Also an experimental flag, as without"),
        number("partitions", "How many partitions [default: 3]"),
        number("per-connection-delay", "Milliseconds to wait after each").default_value("0"),
        option("pid", "The broker's process").short('P').value_parser(value_parser!(i32).range(1..)).required(true),
        switch("pre-hashed-password", "The password is what hash_password gives"),
        option("preferred-leader-node", "The node that is to lead the stream"),
        option("priority", "The highest of the matching policies applies")
            .value_parser(value_parser!(i64))
            .allow_negative_numbers(true)
            .default_value("0"),
        option("queue-pattern", "Only the queues whose names match").default_value(".*"),
        option("reference", "The name of the consumers").required(true),
        option("stream", "The stream").required(true),
        option("stream-max-segment-size-bytes", "The size of a segment, such as 100MB"),
        switch("streams", "Streams instead of quorum queues").default_value(if program == verbs::STREAMS_PROGRAM {
            "true"
        } else {
            "false"
        }),
        option("tags", "Tags, separated by commas"),
        switch("tracking", "Show the stored offsets and sequences instead"),
        option("unit", "The unit of sizes, or of --within"),
        option("user", "The user").default_value("guest"),
        option("vhost-pattern", "Only in the vhosts whose names match").default_value(".*"),
        number("within", "How many units ahead to look").default_value("4"),
        switch("writer", "Only the sequences of publishers"),
    ]
}

fn option(long: &'static str, help: &'static str) -> Arg {
    Arg::new(long).long(long).help(help)
}

fn switch(long: &'static str, help: &'static str) -> Arg {
    option(long, help).action(ArgAction::SetTrue)
}

fn number(long: &'static str, help: &'static str) -> Arg {
    option(long, help).value_parser(value_parser!(u32))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_usage_line_makes_a_consistent_command() {
        super::grammar("ctl").debug_assert();
        super::grammar(super::verbs::STREAMS_PROGRAM).debug_assert();
        super::grammar(super::verbs::PLUGINS_PROGRAM).debug_assert();
    }
}
