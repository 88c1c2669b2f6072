use super::*;
use crate::limits::SQL_LIKE_STEPS;

const NOW: Millis = 1_700_000_000_000;

fn value_of(name: &str) -> Scalar<'static> {
    match name {
        "n" => Scalar::Integer(5),
        "half" => Scalar::Float(0.5),
        "yes" => Scalar::Bool(true),
        "city" => Scalar::Bytes("Zürich".as_bytes()),
        "odd [name]" => Scalar::Bytes(b"it's 100%"),
        _ => Scalar::Null,
    }
}

fn selects(text: &str) -> bool {
    let selector = Selector::parse(text).unwrap_or_else(|error| panic!("{text}: {error}"));
    let values = Vec::from_iter(selector.identifiers().iter().map(|identifier| value_of(&identifier.name)));
    selector.selects(&values, NOW, &mut 0)
}

/// A condition is unknown if neither it nor its negation selects.
fn assert_all(expected: Option<bool>, conditions: &[&str]) {
    for text in conditions {
        let found = (selects(text), selects(&format!("NOT ({text})")));
        assert_eq!(found, (expected == Some(true), expected == Some(false)), "{text}");
    }
}

#[test]
fn logic_has_three_values() {
    assert_all(
        Some(true),
        &["yes", "TRUE AND yes", "absent OR TRUE", "TRUE OR absent", "absent IS NULL", "n IS NOT NULL"],
    );
    assert_all(Some(false), &["FALSE", "absent AND FALSE", "FALSE AND absent", "FALSE OR FALSE", "n IS NULL"]);
    assert_all(None, &["absent", "n", "absent AND TRUE", "TRUE AND n", "FALSE OR absent", "NOT absent"]);
    assert_all(None, &["absent = absent", "n <> absent", "absent + 1 > 0", "absent IN (1)", "absent NOT LIKE '%'"]);
}

#[test]
fn operators_bind_as_in_sql() {
    assert_all(Some(true), &["TRUE OR TRUE AND FALSE", "NOT n = 4 AND yes", "1 + 2 * 3 = 7", "(1 + 2) * 3 = 9"]);
    assert_all(Some(true), &["10 - 3 - 2 = n", "n-1 = 4", "-n * -1 = +n", "12 / 2 / 3 = 2", "(n > 1) = TRUE"]);
    assert_all(Some(false), &["NOT FALSE AND FALSE", "(TRUE OR TRUE) AND FALSE"]);
}

#[test]
fn numbers_compare_across_types_and_unlike_types_are_unequal() {
    assert_all(Some(true), &["n = 5.0", "half < 1", "half = 5.0E-1", "n >= 5", "n <= 5", "n != '5'", "city > 'Z'"]);
    assert_all(Some(true), &["0x5A = 'Z'", "n IN ('a', absent, 2 + 3)", "n NOT IN (4, absent)", "yes <> 1"]);
    assert_all(Some(false), &["n = '5'", "n < 'a'", "n > 'a'", "TRUE > FALSE", "city IN ('zürich')"]);
    assert_all(Some(false), &["9007199254740993 = 9007199254740992"]);
}

#[test]
fn arithmetic_never_overflows() {
    let (largest, least) = (i128::MAX, format!("(-{} - 1)", i128::MAX));
    assert_all(Some(true), &["n / 2 = 2.5", "n % 3 = 2", "-n % 3 = -2", "UTC() - 1000 = 1699999999000"]);
    assert_all(Some(true), &[&format!("{largest} * {largest} > {largest}"), &format!("{largest}0 > {largest}")]);
    assert_all(Some(true), &[&format!("{least} % -1 = 0"), &format!("-{least} > 0")]);
    assert_all(None, &["n / 0 = 0", "n % 0 = 0", "half % 2 = 0", "1.0E308 * 10 > 0", "city + 1 = 1", "-city = 1"]);
}

#[test]
fn delimiters_are_escaped_by_doubling() {
    assert_all(Some(true), &["[odd [[name]]] = 'it''s 100%'", r#"[odd [[name]]] = "it's 100%""#, "[and] IS NULL"]);
    assert_all(Some(true), &["'''' = \"'\"", "'' < 'a'", "\tn\r\n=\n5 "]);
}

#[test]
fn like_matches_characters_and_whole_texts() {
    for pattern in ["Zürich", "Z_rich", "%", "Z%", "%ch", "Z%h", "%ü%", "%%_i%_", "______"] {
        assert_all(Some(true), &[&format!("city LIKE '{pattern}'")]);
    }
    for pattern in ["", "Z", "zürich", "Z__rich", "Zür%rich", "%c", "_______%", "Z.rich"] {
        assert_all(Some(false), &[&format!("city LIKE '{pattern}'")]);
    }
    assert_all(Some(true), &["'100%' LIKE '%!%' ESCAPE '!'", "'100' NOT LIKE '%!%' ESCAPE '!'", "'' LIKE '%%'"]);
    assert_all(Some(true), &["'aab' LIKE '%ab'", "'a%' LIKE 'a%%' ESCAPE '%'"]);
    assert_all(None, &["n LIKE '5'"]);
}

#[test]
fn like_takes_a_bounded_effort() {
    let effort_of = |pattern: &str, bytes: usize| {
        let (selector, mut effort) = (Selector::parse(&format!("text NOT LIKE '{pattern}'")).unwrap(), 0);
        (selector.selects(&[Scalar::Bytes(&vec![b'a'; bytes])], NOW, &mut effort), effort)
    };
    let (is_selected, effort) = effort_of(&("%a".repeat(1000) + "b"), 2000);
    assert!(is_selected && effort < 200, "{effort}");
    assert_eq!(effort_of(&format!("%{}b", "_".repeat(4000)), 1 << 20), (false, SQL_LIKE_STEPS / 32));
}

#[test]
fn a_wrong_expression_is_refused_with_its_reason() {
    let error_of = |text: &str| Selector::parse(text).unwrap_err();
    for (text, position) in [("", 0), ("n = = 1", 4), ("1 < n < 9", 6), ("(n", 2), ("n IN ()", 6), ("n NOT 1", 6)] {
        assert_eq!(error_of(text), SqlError::Syntax(position), "{text}");
    }
    for text in ["'open", "[a[b]", "n = 1.", "0xA", "1.0E999", "--1", "1 IS NULL", "n LIKE n", "UTC", "ü", "n = NULL"]
    {
        assert!(matches!(error_of(text), SqlError::Syntax(_)), "{text}");
    }
    assert_eq!(error_of("a and b"), SqlError::ReservedWord("and".into()));
    assert_eq!(error_of("UPPER(a)"), SqlError::ReservedWord("UPPER".into()));
    assert_eq!(error_of("a LIKE 'b' ESCAPE 'cd'"), SqlError::Escape);
    assert_eq!(error_of("a LIKE 'b!' ESCAPE '!'"), SqlError::Escape);
    assert_eq!(error_of("a LIKE '\n'"), SqlError::ControlCharacter);
    assert_eq!(error_of("[\0]"), SqlError::ControlCharacter);
}

#[test]
fn an_expression_may_reach_each_limit_but_not_pass_it() {
    let long = |characters: usize| format!("n<>'{}'", "ü".repeat(characters - 5));
    let deep = |depth: usize| format!("{}yes{}", "(".repeat(depth), ")".repeat(depth));
    let many = format!("0 < -1{}", " + 1".repeat((SQL_TOKENS - 4) / 2));
    assert!(selects(&long(SQL_CHARACTERS)) && selects(&deep(SQL_NESTING)) && selects(&many));
    assert_eq!(Selector::parse(&long(SQL_CHARACTERS + 1)).unwrap_err(), SqlError::TooLong);
    assert_eq!(Selector::parse(&deep(SQL_NESTING + 1)).unwrap_err(), SqlError::TooDeep);
    assert_eq!(Selector::parse(&format!("NOT {many}")).unwrap_err(), SqlError::TooManyTokens);
}
