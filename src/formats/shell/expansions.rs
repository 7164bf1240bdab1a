//! Where a script's text expands variables. Unlike its statements, that includes redirections and arithmetic.

use std::ops::Range;

use super::name::{is_name_character, is_valid_name};
use super::scanner::Scanner;

/// The place of each name that is expanded, in order.
pub fn expanded_names(script: &str) -> Vec<Range<usize>> {
    let mut names = Vec::new();
    let mut scanner = Scanner::new(script);
    let mut is_in_double_quotes = false;
    let mut begins_a_word = true;
    while let Some(character) = scanner.next() {
        match character {
            '\\' => {
                scanner.next();
            }
            '"' => is_in_double_quotes = !is_in_double_quotes,
            '\'' if !is_in_double_quotes => {
                scanner.single_quoted();
            }
            '#' if begins_a_word && !is_in_double_quotes => {
                scanner.rest_of_line();
            }
            '$' if scanner.eat("((") => {
                while scanner.peek().is_some() && !scanner.is_at("))") {
                    names.extend(name(&mut scanner));
                    scanner.take_while(|next| !is_name_character(next) && next != ')');
                    if !scanner.is_at("))") {
                        scanner.eat(")");
                    }
                }
            }
            '$' => {
                if scanner.eat("{") {
                    scanner.skip("#!");
                }
                names.extend(name(&mut scanner));
            }
            _ => {}
        }
        begins_a_word = character.is_whitespace() || character == ';';
    }
    names
}

fn name(scanner: &mut Scanner) -> Option<Range<usize>> {
    let start = scanner.position();
    is_valid_name(scanner.take_while(is_name_character)).then(|| start..scanner.position())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_what_a_shell_expands_and_nothing_else() {
        let script = "x=\"it's $A \\$NO\" '$NO' >$B/log # $NO\ny=${#C}${D:-$E}$(( (F+1)*G ))$(cat $H) $1 a#$I";
        let names: Vec<&str> = expanded_names(script)
            .into_iter()
            .map(|place| &script[place])
            .collect();
        assert_eq!(names.concat(), "ABCDEFGHI");
    }
}
