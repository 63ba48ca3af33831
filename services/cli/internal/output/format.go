// Package output prints results as tables, JSON or CSV. Text in a result comes from clusters and
// their users, so every table and page makes it safe for a terminal, and CSV for a spreadsheet.
package output

import (
	"github.com/spf13/pflag"

	"example.com/muster/services/internal/base/settings"
)

// A Format is the value of --output.
type Format string

// The formats. Wide is a table with more columns, which only some commands have.
const (
	Table Format = "table"
	JSON  Format = "json"
	CSV   Format = "csv"
	Wide  Format = "wide"
)

// Bind declares --output with the usual formats, and any more that the command has.
func (f *Format) Bind(flags *pflag.FlagSet, more ...Format) {
	own := pflag.NewFlagSet("", pflag.ContinueOnError)
	settings.Choice(own, f, "output", append([]Format{Table, JSON, CSV}, more...), "form of the output")
	flag := own.Lookup("output")
	flag.Shorthand = "o"
	flags.AddFlag(flag)
}
