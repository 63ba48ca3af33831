package timeline

import "time"

// Day is a day in UTC.
const Day = 24 * time.Hour

// A Resolution says that the history of GPUs is kept in steps of Width once it is older than Age.
type Resolution struct{ Age, Width time.Duration }

// Resolutions go from fine to coarse, and each width divides the next. Each age is a little over a
// range that people ask for, such as 49 hours for two days. Younger history is kept by the second.
var Resolutions = []Resolution{
	{5 * time.Minute, 10 * time.Second},
	{130 * time.Minute, 5 * time.Minute},
	{49 * time.Hour, time.Hour},
	{8 * Day, 6 * time.Hour},
	{35 * Day, Day},
}

// StepFor returns the finest step in which the history from span ago until now is all still kept.
func StepFor(span time.Duration) time.Duration {
	step := Resolutions[0].Width
	for _, r := range Resolutions[1:] {
		if span+step > r.Age {
			step = r.Width
		}
	}
	return step
}

// The states of a GPU, as the usage service's view names them.
const (
	Requested   = "requested"
	Idle        = "idle"
	Cordoned    = "cordoned"
	Unavailable = "unavailable"
	Unknown     = "unknown"
)
