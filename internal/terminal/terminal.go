// Package terminal keeps other people's text from steering a terminal.
package terminal

import (
	"strconv"
	"strings"
)

// Plain escapes all that is not printable.
func Plain(text string) string {
	quoted := strconv.QuoteToGraphic(text)
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}
