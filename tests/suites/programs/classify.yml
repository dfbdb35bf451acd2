# A tiny MobileNet. Two steps make an epoch.
Global:
  checkpoints: null
  pretrained_model: null
  output_dir: output
  device: cpu
  epochs: 2
  save_interval: 2
  eval_during_train: true
  eval_interval: 1
  print_batch_step: 1
  use_visualdl: false
  image_shape: [3, 32, 32]
Arch: {name: MobileNetV1_x0_25, class_num: 2}
Loss: {Train: [CELoss: {weight: 1.0}], Eval: [CELoss: {weight: 1.0}]}
Optimizer: {name: Momentum, momentum: 0.9, lr: {name: Cosine, learning_rate: 0.01}}
Metric: {Train: [TopkAcc: {topk: [1]}], Eval: [TopkAcc: {topk: [1]}]}
DataLoader:
  Train:
    dataset: {name: ImageNetDataset, image_root: data, cls_label_path: data/list.txt, transform_ops: [DecodeImage: {}, NormalizeImage: {order: ""}]}
    sampler: {name: DistributedBatchSampler, batch_size: 2, drop_last: false, shuffle: false}
    loader: {num_workers: 0, use_shared_memory: false}
  Eval:
    dataset: {name: ImageNetDataset, image_root: data, cls_label_path: data/list.txt, transform_ops: [DecodeImage: {}, NormalizeImage: {order: ""}]}
    sampler: {name: DistributedBatchSampler, batch_size: 2, drop_last: false, shuffle: false}
    loader: {num_workers: 0, use_shared_memory: false}
Infer:
  infer_imgs: data/1.png
  batch_size: 1
  transforms: [DecodeImage: {}, NormalizeImage: {order: ""}, ToCHWImage: null]
  PostProcess: {name: Topk, topk: 1, class_id_map_file: data/names.txt}
