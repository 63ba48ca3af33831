package output

import (
	"encoding/json"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// A Column shows one value of each row. Its name is the header in CSV, and in capitals the header of a table.
type Column[T any] struct {
	Name  string
	Value func(T) string
}

// Col makes a column.
func Col[T any](name string, value func(T) string) Column[T] {
	return Column[T]{Name: name, Value: value}
}

// A Listing is one result in all its forms. Tables are for people, while CSV has exact values.
type Listing[T any] struct {
	// Message is the JSON form, as the API gives it.
	Message proto.Message
	// JSONKey is for rows that do not come from the API. With it, the JSON form is {JSONKey: Rows}.
	JSONKey string
	Rows    []T
	Table   []Column[T]
	// CSV is nil if CSV has the table's columns.
	CSV []Column[T]
	// Empty goes to standard error in place of a table with no rows.
	Empty string
}

// Print writes the listing to the command's output.
func (l Listing[T]) Print(cmd *cobra.Command, format Format) error {
	out := cmd.OutOrStdout()
	switch {
	case format == JSON && l.JSONKey != "":
		// The copy makes an empty list [] rather than null.
		return PrintJSON(out, map[string][]T{l.JSONKey: append([]T{}, l.Rows...)})
	case format == JSON:
		encoded, err := apiJSON.Marshal(l.Message)
		if err != nil {
			return err
		}
		return PrintJSON(out, json.RawMessage(encoded))
	case format == CSV && l.CSV == nil:
		return PrintCSV(out, l.Table, l.Rows)
	case format == CSV:
		return PrintCSV(out, l.CSV, l.Rows)
	case len(l.Rows) == 0:
		fmt.Fprintln(cmd.ErrOrStderr(), l.Empty)
		return nil
	}
	return printTable(out, l.Table, l.Rows)
}

// apiJSON writes messages as the API does.
var apiJSON = protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true}

// PrintJSON writes a value as indented JSON.
func PrintJSON(out io.Writer, value any) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
