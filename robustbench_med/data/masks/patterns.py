"""--masks PATTERN, such as `manual/{name}_manual1.gif`, by which users say how their masks are named."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from functools import cache
from itertools import chain, takewhile
from pathlib import Path

from robustbench_med.core.errors import InputError, listing
from robustbench_med.data.images.files import find_pictures
from robustbench_med.data.masks.files import MaskFiles, shared_folders
from robustbench_med.data.names import stem

NAME, ANYTHING = "{name}", "*"
# Between a name and a `*`, so that `{name}*` does not give the masks of image 10 to image 1.
_NOT_WITHIN_A_WORD = r"(?!(?<=\d)\d|(?<=[^\W\d_])[^\W\d_])"


def is_pattern(place: Path) -> bool:
    """Whether a value of --masks is a pattern, and not a folder."""
    return _has_wildcard(str(place)) and not place.is_dir()


def _has_wildcard(text: str) -> bool:
    return NAME in text or ANYTHING in text


def names_of(image: Path) -> list[str]:
    """What `{name}` may stand for: an image's stem, and its start up to each separator, the longest first.

    Example:
        >>> names_of(Path("images/21_Training-a.tif"))
        ['21_training-a', '21_training', '21']
    """
    whole = stem(image.name).lower()
    ends = [separator.start() for separator in re.finditer(r"[-_. ]", whole) if separator.start()]
    return [whole, *(whole[:end] for end in reversed(ends))]


class MaskPattern:
    """An absolute path in which `{name}` stands for an image's name, and `*` for anything, folders too.

    Letter case does not count.
    """

    def __init__(self, path: Path) -> None:
        if NAME not in str(path):
            raise InputError(
                f"The pattern {path} does not say whose mask a file is. Put {NAME} where the image's name "
                f"stands, as in: --masks 'DIR/{NAME}_mask*.png'"
            )
        self.path = path
        self.folder = Path(*takewhile(lambda part: not _has_wildcard(part), path.parts))
        escaped = re.escape(path.relative_to(self.folder).as_posix().lower())
        name, anything = re.escape(NAME), re.escape(ANYTHING)
        for pair in ((name, anything), (anything, name)):
            escaped = escaped.replace("".join(pair), _NOT_WITHIN_A_WORD.join(pair))
        expression = escaped.replace(anything, ".*")
        self._for_any_name = re.compile(expression.replace(name, "[^/]+"))
        # It is matched against a name and a path together, so that one expression serves every name.
        self._for_a_name = re.compile(r"(?P<name>[^/]+)/" + expression.replace(name, "(?P=name)"))

    def fits(self, file: Path) -> bool:
        """Whether a file would be the mask of an image of some name."""
        if not file.is_relative_to(self.folder):
            return False
        return bool(self._for_any_name.fullmatch(file.relative_to(self.folder).as_posix().lower()))

    def files(self) -> list[Path]:
        """The pictures that the pattern fits."""
        return list(filter(self.fits, (self.folder / path for path in find_pictures(self.folder))))

    def masks_of(self, images: Sequence[Path]) -> MaskFiles:
        """Each image's masks.

        A file that fits several images goes to the one whose name fits best: the longest, then a whole stem,
        then the nearest by its folders. A tie leaves those images in doubt, and so do masks of one image that
        are not equally near to it, since the farther ones may be another site's.
        """
        names_by_row = [names_of(image) for image in images]
        masks_by_name = self._masks_by_name(set(chain.from_iterable(names_by_row)), but_not=set(images))
        rows_by_name = defaultdict(list)
        for row, name in _names_in_use(names_by_row, masks_by_name).items():
            rows_by_name[name].append(row)
        names_by_mask = defaultdict(list)
        for name in sorted(masks_by_name):
            for mask in masks_by_name[name]:
                names_by_mask[mask].append(name)

        @cache
        def best_rows(folder: Path, *names: str) -> list[int]:
            fitness = {
                row: (name == names_by_row[row][0], shared_folders(folder / "mask", images[row]))
                for name in names
                for row in rows_by_name[name]
            }
            highest = max(fitness.values(), default=None)
            return [row for row in fitness if fitness[row] == highest]

        candidates: list[list[Path]] = [[] for _ in images]
        tied_rows = {}
        for mask, names in sorted(names_by_mask.items()):
            rows = best_rows(mask.parent, *names)
            if len(rows) == 1:
                candidates[rows[0]].append(mask)
            elif rows:
                tied_rows[mask.parent, *names] = mask, rows
        doubts = {
            row: f"fits masks in unrelated folders: {listing(masks, 3)}; give a narrower pattern"
            for row, masks in enumerate(candidates)
            if len({shared_folders(mask, images[row]) for mask in masks}) > 1
        }
        for mask, rows in tied_rows.values():
            doubt = f"is one of {len(rows):,} images that fit {mask}; a table's column 'mask' can pair them"
            doubts |= dict.fromkeys(rows, doubt)
        return MaskFiles(images, candidates, unites=True, doubts=doubts)

    def _masks_by_name(self, names: set[str], but_not: set[Path]) -> dict[str, list[Path]]:
        """The files that fit each of these names, and no longer one."""
        lengths, masks_by_name = set(map(len, names)), defaultdict(list)
        for mask in set(self.files()) - but_not:
            path = mask.relative_to(self.folder).as_posix().lower()
            pieces = {path[start : start + length] for length in lengths for start in range(len(path))}
            fitting = [name for name in pieces & names if self._for_a_name.fullmatch(f"{name}/{path}")]
            for name in fitting:
                if len(name) == max(map(len, fitting)):
                    masks_by_name[name].append(mask)
        return masks_by_name


def _names_in_use(names_by_row: Sequence[Sequence[str]], with_masks: Container[str]) -> dict[int, str]:
    """Each image's longest name that has masks, unless that is cut shorter than the other images' names are.

    Example:
        >>> _names_in_use([["c_1", "c"], ["d_1", "d"]], with_masks={"c_1", "d"})
        {0: 'c_1'}
        >>> _names_in_use([["1_left", "1"], ["2_left_old", "2_left", "2"]], with_masks={"1", "2"})
        {0: '1', 1: '2'}
    """
    words_cut = {}
    for row, names in enumerate(names_by_row):
        fitting = [position for position, name in enumerate(names) if name in with_masks]
        if fitting:
            words_cut[row] = fitting[0]
    words_kept = {row: len(names_by_row[row]) - cut for row, cut in words_cut.items()}
    fewest_cut = min(words_cut.values(), default=0)
    usually_kept = max((words_kept[row] for row, cut in words_cut.items() if cut == fewest_cut), default=0)
    return {
        row: names_by_row[row][cut]
        for row, cut in words_cut.items()
        if cut == fewest_cut or (fewest_cut > 0 and words_kept[row] >= usually_kept)
    }


def patterns_for(masks: Iterable[Path], images: Sequence[Path]) -> list[Path]:
    """Patterns that would give these files to the images that they are named after, the widest first.

    Example:
        >>> masks = [Path("train/truth/1_manual.gif"), Path("test/truth/2_manual.gif")]
        >>> patterns_for(masks, [Path("1_train.tif"), Path("2_test.tif")])[0].as_posix()
        '*/truth/{name}_manual.gif'
    """
    folders_by_form = defaultdict(list)
    masks = list(masks)
    known = {name for image in set(images) - set(masks) for name in names_of(image)}
    for mask in masks:
        name = next((name for name in names_of(mask) if name in known), None)
        if name:
            folders = mask.parent.parts
            folders_by_form[NAME + mask.name[len(name) :], len(folders)].append(folders)
    patterns = []
    for (file_name, _), all_folders in sorted(folders_by_form.items(), key=lambda form: -len(form[1])):
        parts = [names[0] if len(set(names)) == 1 else ANYTHING for names in zip(*all_folders, strict=True)]
        patterns.append(Path(*parts, file_name))
    return patterns
