//! How deep a syntax tree can be, judged from the tokens before the tree is built.
//!
//! Ruff's parser checks the stack in most of its recursion, but not where it marks an assignment's targets or drops a
//! tree. So the stack must be sized beforehand.

use ruff_python_ast::token::TokenKind;
use ruff_python_parser::Mode;
use ruff_python_parser::lexer::lex;

/// A pair of brackets or an indented block. Commas and line ends divide it into items.
struct Group {
    closer: TokenKind,
    /// The operators and keywords of the current item. Each may add a level.
    operators: usize,
    /// How often `lambda` and `yield` stand in the current line. They nest across commas.
    open_ended: usize,
    /// The depth of the deepest group within the current item.
    inner_depth: usize,
    /// The depth of the deepest item that has ended.
    depth: usize,
}

impl Group {
    fn new(closer: TokenKind) -> Self {
        Self {
            closer,
            operators: 0,
            open_ended: 0,
            inner_depth: 0,
            depth: 0,
        }
    }

    fn end_item(&mut self) {
        let item_depth = self.operators + self.open_ended + self.inner_depth;
        self.depth = self.depth.max(item_depth);
        self.operators = 0;
        self.inner_depth = 0;
    }

    /// Ends a group that stands in this one's current item.
    fn close(&mut self, mut inner: Self) {
        inner.end_item();
        self.inner_depth = self.inner_depth.max(inner.depth);
    }

    /// Counts a token that neither opens nor closes a group.
    fn count(&mut self, token: TokenKind) {
        match token {
            TokenKind::Comma => self.end_item(),
            TokenKind::Newline => {
                self.end_item();
                self.open_ended = 0;
            }
            TokenKind::Lambda | TokenKind::Yield => self.open_ended += 1,
            _ if token.is_operator() || token.is_keyword() => self.operators += 1,
            _ => {}
        }
    }
}

/// Returns an upper bound on how deep the source nests, or `None` if that is above `limit`.
pub fn depth_within(source: &str, limit: usize) -> Option<usize> {
    let mut lexer = lex(source, Mode::Module);
    let mut current = Group::new(TokenKind::EndOfFile);
    let mut enclosing: Vec<Group> = Vec::new();
    while enclosing.len() <= limit {
        let token = lexer.next_token();
        if let Some(closer) = closer_of(token) {
            current.operators += 1;
            enclosing.push(std::mem::replace(&mut current, Group::new(closer)));
        } else if token != current.closer && !token.is_eof() {
            current.count(token);
        } else if let Some(outer) = enclosing.pop() {
            let inner = std::mem::replace(&mut current, outer);
            current.close(inner);
        } else {
            current.end_item();
            return (current.depth <= limit).then_some(current.depth);
        }
    }
    None
}

/// Returns the token that ends the group which this one opens, if it opens one.
fn closer_of(token: TokenKind) -> Option<TokenKind> {
    match token {
        TokenKind::Lpar => Some(TokenKind::Rpar),
        TokenKind::Lsqb => Some(TokenKind::Rsqb),
        TokenKind::Lbrace => Some(TokenKind::Rbrace),
        TokenKind::Indent => Some(TokenKind::Dedent),
        _ => None,
    }
}
