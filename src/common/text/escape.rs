//! Makes text safe for a terminal or a URI.

/// Makes text from an image inert in a terminal: control and direction characters become escapes.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || is_invisible(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Whether the character has no width, separates lines or paragraphs, or controls the writing direction.
fn is_invisible(character: char) -> bool {
    matches!(character, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_controls_become_text() {
        assert_eq!(printable("é\x1b[2J\n\u{202e}"), "é\\u{1b}[2J\\n\\u{202e}");
    }
}
