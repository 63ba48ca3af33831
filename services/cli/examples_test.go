package cli_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/text"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"example.com/muster/services/agent"
	"example.com/muster/services/cli"
	"example.com/muster/services/cli/internal/builtin"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/worker"
)

// programs builds each program's command tree. Flags keep their values, so every check takes a new tree.
var programs = func() map[string]func() *cobra.Command {
	all := map[string]func() *cobra.Command{
		"muster":        cli.Root,
		"muster-agent":  agent.Command,
		"muster-worker": worker.Command,
	}
	for _, def := range builtin.Services {
		all["muster-"+def.Name] = func() *cobra.Command { return service.Command(def) }
	}
	return all
}()

func TestCommandsInTheDocsAreAccepted(t *testing.T) {
	var snippets []snippet
	for _, file := range docFiles(t) {
		content, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		snippets = append(snippets, snippetsIn(strings.TrimPrefix(file, "../../"), content)...)
	}
	checkSnippets(t, snippets, 120)
}

func TestExamplesInTheHelpAreAccepted(t *testing.T) {
	var snippets []snippet
	for _, build := range programs {
		for _, cmd := range withDescendants(build()) {
			snippets = append(snippets, snippet{source: "the examples of " + cmd.CommandPath(), line: 1, script: cmd.Example})
		}
	}
	checkSnippets(t, snippets, 25)
}

func TestWrongCommandsAreFound(t *testing.T) {
	fenced := func(script string) string { return "```sh\n" + script + "\n```" }
	for _, tc := range []struct{ markdown, want string }{
		{fenced("muster executors drain lab/gpu-1 # --server names the API"), ""},
		{fenced(`A=b bin/muster tasks --since "$SPAN" -o FORMAT | head`), ""},
		{"`muster executors drain`, `muster apply -f` and `muster.nodes`", ""},
		{fenced("muster executors drain lab gpu-1"), "accepts 1 arg(s), received 2"},
		{fenced("muster executors drain gpu-1"), "BACKEND/NAME"},
		{fenced("muster executors drain lab/gpu-1 # --undo ends that"), "--undo"},
		{fenced("muster nodes # or: muster nodez"), `unknown command "nodez"`},
		{fenced("true\ncat f | bin/muster replay \\\n  --dry -"), "page.md:3: muster replay --dry -: unknown flag"},
		{fenced("ID=$(muster tasks --since)"), "needs an argument"},
		{fenced("muster tasks -o yaml"), `"yaml" is not one of`},
		{fenced("muster-worker discover --gpus-please"), "unknown flag"},
		{fenced("muster-worker --backend lab"), "--gateway is required"},
		{fenced("muster topics tail --from-start --since 1h"), "either --from-start or --since"},
		{fenced("muster job cancel ID --set sweep"), "either jobs' ids or --set"},
		{fenced("muster nodes 'open"), "closing quote"},
		{"See `muster nodes\nlist`.", `unknown command "list"`},
		{"| a |\n|---|\n| `muster bench --gatway` |", "unknown flag"},
	} {
		var faults []error
		for _, s := range snippetsIn("page.md", []byte(tc.markdown)) {
			_, err := s.check()
			faults = append(faults, err)
		}
		err := errors.Join(faults...)
		if (err == nil) != (tc.want == "") || !strings.Contains(fmt.Sprint(err), tc.want) {
			t.Errorf("%q gave %v, want %q", tc.markdown, err, tc.want)
		}
	}
}

func checkSnippets(t *testing.T, snippets []snippet, atLeast int) {
	t.Helper()
	total := 0
	for _, s := range snippets {
		found, err := s.check()
		if err != nil {
			t.Error(err)
		}
		total += found
	}
	t.Logf("checked %d commands", total)
	if total < atLeast {
		t.Errorf("found only %d commands, and there are at least %d: the search is broken", total, atLeast)
	}
}

func docFiles(t *testing.T) []string {
	t.Helper()
	files := []string{"../../README.md", "../../CHANGELOG.md"}
	for _, dir := range []string{"../../docs", "../../proto/examples"} {
		err := filepath.WalkDir(dir, func(file string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.IsDir() && strings.HasPrefix(entry.Name(), "."):
				return filepath.SkipDir
			case filepath.Ext(file) == ".md":
				files = append(files, file)
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return files
}

// A snippet is text that may hold shell commands.
type snippet struct {
	source string
	line   int
	script string
	// inline is for code within a sentence, which may name a command or a flag without being complete.
	inline bool
}

// snippetsIn returns a page's inline code and shell blocks. A block that names no language may be a
// diagram or a program's output, so only its lines that start with a prompt are taken.
func snippetsIn(file string, page []byte) []snippet {
	var snippets []snippet
	add := func(offset int, script string, inline bool) {
		line := 1 + strings.Count(string(page[:offset]), "\n")
		snippets = append(snippets, snippet{source: file, line: line, script: script, inline: inline})
	}
	document := goldmark.DefaultParser().Parse(text.NewReader(page))
	_ = ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) { // The visitor never fails.
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.CodeSpan:
			var code []byte
			for part := node.FirstChild(); part != nil; part = part.NextSibling() {
				code = append(code, part.(*ast.Text).Value(page)...)
			}
			// In a table, a pipe is escaped even within code.
			add(node.FirstChild().(*ast.Text).Segment.Start, strings.NewReplacer("\n", " ", `\|`, "|").Replace(string(code)), true)
		case *ast.FencedCodeBlock:
			lines := node.Lines()
			if lines.Len() > 0 && slices.Contains([]string{"sh", "bash", "shell"}, string(node.Language(page))) {
				add(lines.At(0).Start, string(lines.Value(page)), false)
				break
			}
			for _, line := range lines.Sliced(0, lines.Len()) {
				if script, prompted := strings.CutPrefix(string(line.Value(page)), "$ "); prompted {
					add(line.Start, script, false)
				}
			}
		}
		return ast.WalkContinue, nil
	})
	return snippets
}

var (
	programCall   = regexp.MustCompile(`(^|[\s/(])muster(-[a-z-]+)?(\s|$)`)
	flagName      = regexp.MustCompile(`(?:^|\s)--([a-z][a-z-]*)`)
	requiredUsage = regexp.MustCompile(`(\(required\)|; required)$`)
	// A placeholder stands for any value: NAME, BACKEND/NODE, ID... or $VARIABLE.
	placeholder = regexp.MustCompile(`^[A-Z][A-Z_/:.-]*$|\$`)
)

// check checks each call of one of Muster's programs, and counts them.
func (s snippet) check() (found int, err error) {
	if !programCall.MatchString(s.script) {
		return 0, nil
	}
	script, err := syntax.NewParser(syntax.KeepComments(true)).Parse(strings.NewReader(s.script), "")
	if err != nil {
		return 0, fmt.Errorf("%s:%d: a shell cannot read %q: %w", s.source, s.line, s.script, err)
	}
	var faults []error
	for node := range syntax.Preorder(script) {
		statement, ok := node.(*syntax.Stmt)
		if !ok {
			continue
		}
		words, err := wordsOf(statement)
		if err == nil && (len(words) == 0 || programs[words[0]] == nil) {
			continue
		}
		found++
		if err == nil {
			err = errors.Join(checkCall(words, s.inline), checkComment(words[0], statement))
		}
		if err != nil {
			line := s.line + int(statement.Pos().Line()) - 1
			faults = append(faults, fmt.Errorf("%s:%d: %s: %w", s.source, line, strings.Join(words, " "), err))
		}
	}
	return found, errors.Join(faults...)
}

// wordsOf gives a simple command's words, with a leading ./ or bin/ left out. It runs nothing: a
// variable or a substituted command becomes a placeholder.
func wordsOf(statement *syntax.Stmt) ([]string, error) {
	call, ok := statement.Cmd.(*syntax.CallExpr)
	if !ok || len(call.Args) == 0 {
		return nil, nil
	}
	config := &expand.Config{
		Env: expand.FuncEnviron(func(name string) string {
			if name == "IFS" {
				return " "
			}
			return "$" + name
		}),
		CmdSubst: func(out io.Writer, _ *syntax.CmdSubst) error {
			_, err := io.WriteString(out, "$OUTPUT")
			return err
		},
		ProcSubst: func(*syntax.ProcSubst) (string, error) { return "$PIPE", nil },
	}
	words, err := expand.Fields(config, call.Args...)
	if len(words) > 0 && slices.Contains([]string{".", "bin"}, path.Base(path.Dir(words[0]))) {
		words[0] = path.Base(words[0])
	}
	return words, err
}

// checkCall does all that cobra does before it runs a command. That includes PreRunE, where the CLI's
// commands check the form of their arguments.
func checkCall(words []string, inline bool) error {
	root := programs[words[0]]()
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	// An ellipsis stands for words that were left out.
	given := slices.DeleteFunc(slices.Clone(words[1:]), func(word string) bool { return word == "..." })
	cmd, rest, err := root.Find(given)
	if err != nil {
		return err
	}
	cmd.InitDefaultHelpFlag()
	flags := cmd.Flags()
	if cmd == root {
		flags.Bool("version", false, "") // command.Main adds it.
	}
	err = flags.ParseAll(rest, func(flag *pflag.Flag, value string) error {
		if err := flags.Set(flag.Name, value); err != nil && !placeholder.MatchString(value) {
			return err
		}
		flag.Changed = true
		return nil
	})
	if _, lacksValue := errors.AsType[*pflag.ValueRequiredError](err); err != nil && (!inline || !lacksValue) {
		return err
	}
	args := flags.Args()
	if flags.Changed("help") || slices.Contains(words, "...") || (inline && len(args) == 0) {
		return nil
	}
	if err := errors.Join(cmd.ValidateArgs(args), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
		return err
	}
	if err := checkRequired(cmd); err != nil && !inline {
		return err
	}
	if cmd.PreRunE == nil {
		return nil
	}
	err = cmd.PreRunE(cmd, args)
	mayBeTheCause := func(arg string) bool {
		return placeholder.MatchString(arg) && (strings.Contains(arg, "$") || strings.Contains(err.Error(), arg))
	}
	if err != nil && slices.ContainsFunc(args, mayBeTheCause) {
		return nil
	}
	return err
}

// checkRequired finds the flags that the help calls required. They are not marked so for cobra, since
// the programs give better errors of their own.
func checkRequired(cmd *cobra.Command) error {
	var missing []error
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if requiredUsage.MatchString(flag.Usage) && !flag.Changed {
			missing = append(missing, fmt.Errorf("--%s is required", flag.Name))
		}
	})
	return errors.Join(missing...)
}

// checkComment checks the comment at the end of a command's line. Any flag that it names must be one
// of the program's, and a command after "or:" must be accepted.
func checkComment(program string, statement *syntax.Stmt) error {
	for _, comment := range statement.Comments {
		if comment.Pos().Line() != statement.End().Line() {
			continue
		}
		if _, script, found := strings.Cut(comment.Text, "or: "); found {
			if _, err := (snippet{source: "its comment", line: 1, script: script}).check(); err != nil {
				return err
			}
		}
		for _, match := range flagName.FindAllStringSubmatch(comment.Text, -1) {
			hasIt := func(cmd *cobra.Command) bool { return cmd.Flag(match[1]) != nil }
			if !slices.ContainsFunc(withDescendants(programs[program]()), hasIt) {
				return fmt.Errorf("its comment names --%s, which no command has", match[1])
			}
		}
	}
	return nil
}

func withDescendants(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, child := range cmd.Commands() {
		all = append(all, withDescendants(child)...)
	}
	return all
}
