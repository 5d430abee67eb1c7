use super::*;

fn check_at_every_level(bytes: &[u8]) -> Scanned {
    let best = check(bytes, 0, 0);
    assert_eq!(dispatch!(Level::baseline(), simd => check_with(simd, bytes, 0, 0)), best);
    best
}

/// Where serde_json ends the first value.
fn expected(bytes: &[u8]) -> Option<usize> {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<serde::de::IgnoredAny>();
    values.next()?.ok().map(|_| values.byte_offset())
}

#[test]
fn it_agrees_with_serde_json_wherever_the_lanes_and_blocks_divide_the_text() {
    const TOKENS: &str =
        r#"{ } [ ] , : " "k" "k": {"k": \ \" \\ \u00e9 \u0g \n 0 00 1 12 - -0 . 1.5 e E+ true tru null x"#;
    let tokens: Vec<_> = TOKENS.split(' ').chain([" ", "\n", "\u{1}", "é"]).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut valid = 0;
    for _ in 0..30_000 {
        let mut text = String::new();
        write_value(&mut random, 0, &mut text);
        let mut bytes = format!("[{}{text}]", " ".repeat(random.usize(..BLOCK))).into_bytes();
        for _ in 0..random.usize(..3) {
            let place = random.usize(bytes.len() - text.len() - 1..bytes.len());
            let replaced = place..place + random.usize(..2);
            bytes.splice(replaced, tokens[random.usize(..tokens.len())].bytes());
        }
        let expected = expected(&bytes);
        assert_eq!(check_at_every_level(&bytes).ok(), expected, "{}", String::from_utf8_lossy(&bytes));
        valid += usize::from(expected.is_some());
    }
    assert!((10_000..20_000).contains(&valid), "{valid} were valid");
}

fn write_value(random: &mut fastrand::Rng, depth: u32, text: &mut String) {
    // Now and then something is long enough to fill a lane or a block.
    let run = |random: &mut fastrand::Rng, unit: &str| {
        unit.repeat(if random.u8(..12) == 0 { random.usize(..2 * BLOCK) } else { random.usize(..2) })
    };
    *text += &run(random, " ");
    match random.u8(..if depth < 3 { 9 } else { 5 }) {
        0 => *text += ["true", "false", "null", "0", "-0.0", "1e5", "-2.5E-3"][random.usize(..7)],
        1 => *text += &format!("-1{}", run(random, "0")),
        2 => *text += &format!("1{}.5{}", run(random, "2"), run(random, "3")),
        3 => *text += &format!("\"{}{}\"", run(random, "a"), run(random, r"\\")),
        4 => *text += &format!("\"{}{}\"", run(random, "[,:1"), run(random, r#"\""#)),
        kind => {
            let is_object = kind % 2 == 0;
            text.push(if is_object { '{' } else { '[' });
            for item in 0..random.u8(..4) {
                *text += if item > 0 { "," } else { "" };
                if is_object {
                    *text += &format!("{}\"{}\"{}:", run(random, "\t"), run(random, "k"), run(random, "\r\n"));
                }
                write_value(random, depth + 1, text);
            }
            text.push(if is_object { '}' } else { ']' });
        }
    }
    *text += &run(random, " ");
}

#[test]
fn an_error_names_the_first_byte_that_is_wrong() {
    for (text, wrong) in [("[1,]", 3), ("[1 2]", 3), ("{\"a\" 1}", 5), ("{1:2}", 1), ("[{]", 2), ("[01]", 2), ("[1", 2)]
    {
        for lead in [0, LANE - 2, BLOCK - 2] {
            let text = format!("[{}{text}", " ".repeat(lead));
            assert_eq!(check_at_every_level(text.as_bytes()), Err(Malformed::Syntax(1 + lead + wrong)), "{text}");
        }
    }
}
