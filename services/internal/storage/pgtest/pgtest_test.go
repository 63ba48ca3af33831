package pgtest

import "testing"

func TestMain(m *testing.M) { Main(m) }

func TestDatabasesAreSeparateAndDropped(t *testing.T) {
	var last string
	t.Run("in use", func(t *testing.T) {
		for range 2 {
			last = NewDatabase(t)
			if err := execute(last, "CREATE TABLE only_once ()"); err != nil {
				t.Fatal(err)
			}
		}
	})
	if execute(last, "SELECT 1") == nil {
		t.Error("the database outlived its test")
	}
}
