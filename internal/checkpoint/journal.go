package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
)

const journalName = "journal.json"

type journal struct {
	Format int   `json:"format"`
	State  State `json:"state"`
}

// LoadJournal returns nil if there is none, and also warns if it is damaged. It fails if it cannot read it.
func LoadJournal(folder Folder, warn func(error)) (*State, error) {
	var text []byte
	err := persist(func() error {
		file, _, err := folder.Open(journalName)
		if errors.Is(err, fs.ErrNotExist) {
			return ErrNone
		} else if err != nil {
			return err
		}
		defer file.Close()
		text, err = io.ReadAll(file)
		return err
	})
	if errors.Is(err, ErrNone) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", locate(folder, journalName), err)
	}
	var j journal
	if err = json.Unmarshal(text, &j); j.Format > formatVersion {
		return nil, fmt.Errorf("cannot use %s: %w", locate(folder, journalName), errNewer)
	} else if err != nil {
		warn(fmt.Errorf("cannot use %s: %w", locate(folder, journalName), err))
		return nil, nil
	}
	return &j.State, nil
}
