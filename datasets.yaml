# What `orchard-data build NAME` builds. Paths are relative to this file; every setting is in docs/datasets.md.
version: 1
datasets:
  sample:  # A rendered orchard. Make it with: orchard-data sample --out captures/sample
    sources: [captures/sample]
    classes: [obvious, occluded, risky]

  apple:  # The LGVM paper's set-up, for your own captures.
    sources: [captures/apple]
    classes: [obvious, occluded, risky]
    split: {ratios: [7, 2, 1]}
    augment: lgvm  # x2: rotation, flip, scale, brightness and contrast in random combination.

  pear:  # The DSW paper's set-up, for your own captures.
    sources: [captures/pear]
    classes: [pear]
    augment: dsw  # x5: Gaussian noise, salt-and-pepper, brightness and flip, one copy each.

  fuji:  # Fuji-SfM tiles as LabelMe files. Put them here, or run: orchard-data build fuji --source DIR
    sources: [captures/fuji]
    classes: [apple]
    split:
      group_by: '_MG_\d+'  # Tiles of one photo overlap.
      val: [_MG_8080, _MG_3017]
      test: [_MG_8971]
      # The benchmark split, as others use it. Two training photos show apples of val and test from other
      # viewpoints: remove this line, and their tiles are left out.
      overlap: false
