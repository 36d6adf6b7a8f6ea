use std::str::{Chars, FromStr};

use super::{Datum, Expression, ExpressionError};

/// With these, neither parsing nor evaluating can run out of stack.
const MAX_LENGTH: usize = 1024;
const MAX_DEPTH: usize = 32;

/// Spelling, name and binding power. A longer spelling comes before its prefix.
const OPERATORS: [(&str, &str, u8); 21] = [
    ("||", "||", 1),
    ("or", "||", 1),
    ("&&", "&&", 2),
    ("and", "&&", 2),
    ("==", "==", 3),
    ("!=", "!=", 3),
    ("<=", "<=", 3),
    (">=", ">=", 3),
    ("<", "<", 3),
    (">", ">", 3),
    ("not in", "not in", 3),
    ("in", "in", 3),
    ("contains", "contains", 3),
    ("startsWith", "startsWith", 3),
    ("endsWith", "endsWith", 3),
    ("+", "+", 4),
    ("-", "-", 4),
    ("*", "*", 6),
    ("/", "/", 6),
    ("%", "%", 6),
    ("??", "default", 8),
];
/// Name and number of arguments.
const FUNCTIONS: [(&str, usize); 13] = [
    ("len", 1),
    ("abs", 1),
    ("asInt", 1),
    ("asFloat", 1),
    ("isNaN", 1),
    ("isInf", 1),
    ("isNil", 1),
    ("default", 2),
    ("all", 2),
    ("any", 2),
    ("none", 2),
    ("one", 2),
    ("filter", 2),
];

impl FromStr for Expression {
    type Err = ExpressionError;

    fn from_str(text: &str) -> Result<Self, ExpressionError> {
        if text.len() > MAX_LENGTH {
            return Err(ExpressionError::TooComplex);
        }
        let mut parser = Parser { rest: text.trim(), depth: 0 };
        let expression = parser.expression(0)?;
        if parser.rest.is_empty() { Ok(expression) } else { Err(parser.unexpected()) }
    }
}

/// `rest` never starts with white space.
struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Reads what follows a backslash, with the escapes that expr has.
fn unescape(chars: &mut Chars<'_>) -> Option<char> {
    let (radix, digits, first) = match chars.next()? {
        'a' => return Some('\x07'),
        'b' => return Some('\x08'),
        'f' => return Some('\x0c'),
        'n' => return Some('\n'),
        'r' => return Some('\r'),
        't' => return Some('\t'),
        'v' => return Some('\x0b'),
        itself @ ('\\' | '\'' | '"' | '`' | '?') => return Some(itself),
        'x' | 'X' => (16, 2, 0),
        'u' => (16, 4, 0),
        'U' => (16, 8, 0),
        digit @ '0'..='3' => (8, 2, digit.to_digit(8)?),
        _ => return None,
    };
    char::from_u32((0..digits).try_fold(first, |code, _| Some(code * radix + chars.next()?.to_digit(radix)?))?)
}

impl<'a> Parser<'a> {
    fn expression(&mut self, weakest: u8) -> Result<Expression, ExpressionError> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(ExpressionError::TooComplex);
        }
        let mut left = if self.eat("!") || self.eat("not") {
            Expression::Apply("!", vec![self.expression(5)?])
        } else if self.eat("-") {
            Expression::Apply("neg", vec![self.expression(7)?])
        } else {
            self.postfixed()?
        };
        while let Some((_, name, power)) =
            OPERATORS.into_iter().find(|(spelling, _, power)| *power > weakest && self.eat(spelling))
        {
            left = Expression::Apply(name, vec![left, self.expression(power)?]);
        }
        self.depth -= 1;
        Ok(left)
    }

    fn postfixed(&mut self) -> Result<Expression, ExpressionError> {
        let mut value = self.atom()?;
        loop {
            let index = if self.eat("[") {
                self.enclosed("]")?
            } else if self.eat(".") {
                Expression::Literal(Datum::Text(self.word()?.into()))
            } else {
                return Ok(value);
            };
            value = Expression::Apply("[]", vec![value, index]);
        }
    }

    fn atom(&mut self) -> Result<Expression, ExpressionError> {
        match self.rest.chars().next() {
            Some(quote @ ('"' | '\'')) => self.text(quote),
            Some('0'..='9') => self.number(),
            Some('.') if self.rest[1..].starts_with(|c: char| c.is_ascii_digit()) => self.number(),
            // `.field` is short for `#.field`.
            Some('.') => Ok(Expression::Item),
            _ if self.eat("#") => Ok(Expression::Item),
            _ if self.eat("(") => self.enclosed(")"),
            _ if self.eat("{") => self.enclosed("}"),
            _ if self.eat("[") => self.list("]").map(Expression::List),
            _ => self.named(),
        }
    }

    fn named(&mut self) -> Result<Expression, ExpressionError> {
        match self.word()? {
            "result" => Ok(Expression::Result),
            "nil" => Ok(Expression::Literal(Datum::Nil)),
            flag @ ("true" | "false") => Ok(Expression::Literal(Datum::Bool(flag == "true"))),
            word => {
                let known = FUNCTIONS.into_iter().find(|(name, _)| *name == word).filter(|_| self.eat("("));
                let (name, arity) = known.ok_or_else(|| ExpressionError::Unknown(word.into()))?;
                let arguments = Some(self.list(")")?).filter(|arguments| arguments.len() == arity);
                let miscounted = || ExpressionError::Syntax(format!("number of arguments to {name}"));
                Ok(Expression::Apply(name, arguments.ok_or_else(miscounted)?))
            }
        }
    }

    fn list(&mut self, close: &str) -> Result<Vec<Expression>, ExpressionError> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.unexpected());
            }
            items.push(self.expression(0)?);
        }
        Ok(items)
    }

    fn enclosed(&mut self, close: &str) -> Result<Expression, ExpressionError> {
        let inner = self.expression(0)?;
        if self.eat(close) { Ok(inner) } else { Err(self.unexpected()) }
    }

    fn number(&mut self) -> Result<Expression, ExpressionError> {
        let mut previous = ' ';
        let continues = |c: char| {
            let is_exponent_sign = matches!(c, '+' | '-') && matches!(previous, 'e' | 'E');
            previous = c;
            c.is_ascii_digit() || matches!(c, '.' | '_' | 'e' | 'E') || is_exponent_sign
        };
        let error = self.unexpected();
        let number = self.take_while(continues).replace('_', "").parse().map_err(|_| error)?;
        Ok(Expression::Literal(Datum::Number(number)))
    }

    fn text(&mut self, quote: char) -> Result<Expression, ExpressionError> {
        let bad_escape = || ExpressionError::Syntax("escape in a string".into());
        let mut text = String::new();
        let mut chars = self.rest[1..].chars();
        while let Some(c) = chars.next() {
            match c {
                '\\' => text.push(unescape(&mut chars).ok_or_else(bad_escape)?),
                _ if c == quote => {
                    self.rest = chars.as_str().trim_start();
                    return Ok(Expression::Literal(Datum::Text(text)));
                }
                _ => text.push(c),
            }
        }
        Err(ExpressionError::Syntax("end inside a string".into()))
    }

    fn word(&mut self) -> Result<&'a str, ExpressionError> {
        Some(self.take_while(is_word)).filter(|word| !word.is_empty()).ok_or_else(|| self.unexpected())
    }

    fn take_while(&mut self, mut test: impl FnMut(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !test(c)).unwrap_or(self.rest.len()));
        self.rest = rest.trim_start();
        taken
    }

    fn eat(&mut self, token: &str) -> bool {
        let rest =
            self.rest.strip_prefix(token).filter(|rest| !(token.ends_with(is_word) && rest.starts_with(is_word)));
        rest.inspect(|rest| self.rest = rest.trim_start()).is_some()
    }

    fn unexpected(&self) -> ExpressionError {
        ExpressionError::Syntax(self.rest.chars().next().map_or("end".into(), |c| format!("{c:?}")))
    }
}
