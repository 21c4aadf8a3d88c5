//! Has a C compiler check our declarations against NVIDIA's headers.

use std::fmt::Display;
use std::io::Write;
use std::process::{Command, Stdio};
use std::{env, io};

const FIND_HEADERS: &str = "import nvidia.cu13 as p; print(next(iter(p.__path__)) + '/include')";

/// Claims about a header.
#[derive(Debug)]
pub struct Claims(Vec<String>);

impl Claims {
    /// No claims yet, about what `preamble` includes.
    pub fn about(preamble: &str) -> Self {
        Self(vec![format!("#include <stddef.h>\n{preamble}")])
    }

    /// Claims that a C expression has this value.
    pub fn equal(&mut self, expression: &str, value: impl Display) {
        let expression = expression.replace("r#", "");
        self.claim(&format!("(unsigned long long)({expression}) == {value}ull"));
    }

    /// Claims that a C type is a pointer to a function with these parameters.
    pub fn function(&mut self, pointer: &str, result: &str, parameters: &[&str]) {
        let parameters: Vec<_> = parameters.iter().map(|rust| c_type(rust)).collect();
        let parameters = if parameters.is_empty() { "void".into() } else { parameters.join(", ") };
        self.claim(&format!("__builtin_types_compatible_p({pointer}, {result} (*)({parameters}))"));
    }

    /// Panics unless all of them hold.
    ///
    /// # Panics
    ///
    /// Also if there is no C compiler.
    pub fn check(self, headers: &str) {
        let mut cc = Command::new("cc");
        cc.args(["-fsyntax-only", "-w", "-xc", "-I", headers, "-"]);
        let mut cc = cc.stdin(Stdio::piped()).spawn().expect("cannot run cc");
        let written =
            cc.stdin.take().map(|mut input| input.write_all(self.0.join("\n").as_bytes()));
        assert!(cc.wait().is_ok_and(|status| status.success()), "the headers disagree");
        assert!(matches!(written, Some(Ok(()))));
    }

    fn claim(&mut self, condition: &str) {
        self.0.push(format!("_Static_assert({condition}, \"{condition}\");"));
    }
}

/// The folder of the headers that are installed for the tests' Python. Without one, the test is
/// skipped aloud.
///
/// # Panics
///
/// If there is none in CI.
pub fn folder() -> Option<String> {
    let python = env::var_os("RUNLIST_TEST_PYTHON");
    let output =
        python.and_then(|python| Command::new(python).args(["-c", FIND_HEADERS]).output().ok());
    let found = output.filter(|output| output.status.success());
    if found.is_none() {
        let needs = "NVIDIA's headers, installed for RUNLIST_TEST_PYTHON";
        assert!(!env::var("CI").is_ok_and(|ci| ci == "true"), "this test needs {needs}");
        // The test harness would swallow `eprintln!`.
        let _ = writeln!(io::stderr(), "SKIPPED a check: it needs {needs}");
    }
    found.map(|output| String::from_utf8_lossy(&output.stdout).trim().into())
}

fn c_type(rust: &str) -> String {
    let rust = rust.trim();
    if let Some(target) = rust.strip_prefix("*mut") {
        return format!("{} *", c_type(target));
    }
    if let Some(target) = rust.strip_prefix("*const") {
        return format!("{} const *", c_type(target));
    }
    match rust {
        "c_char" => "char",
        "c_int" => "int",
        "c_uint" => "unsigned",
        "c_void" => "void",
        "u8" => "unsigned char",
        "u16" => "unsigned short",
        "u64" => "unsigned long long",
        "usize" => "size_t",
        same => same,
    }
    .into()
}

/// Claims the values of constants, the sizes of types, and the layouts of structures.
#[macro_export]
macro_rules! claim_layouts {
    (
        $claims:ident;
        constants: $($constant:ident)*;
        types: $($type:ident)*;
        $($structure:ident { $($field:ident)+ })*
    ) => {
        $($claims.equal(stringify!($constant), $constant);)*
        $($claims.equal(concat!("sizeof(", stringify!($type), ")"), size_of::<$type>());)*
        $(
            $claims.equal(concat!("sizeof(", stringify!($structure), ")"), size_of::<$structure>());
            $($claims.equal(
                concat!("offsetof(", stringify!($structure), ", ", stringify!($field), ")"),
                std::mem::offset_of!($structure, $field),
            );)+
        )*
    };
}
